// Reads [{command, cwd}] on standard input, and prints whether cc-safety-net stops each. No command is run.
import { readFileSync } from "node:fs";
import { checkCommand } from "cc-safety-net/api";

const calls = JSON.parse(readFileSync(0, "utf8"));
console.log(JSON.stringify(calls.map((call) => checkCommand(call).kind !== "allow")));
