// Reads [{command, cwd}] on standard input. Prints whether cc-safety-net stops each, and in how many milliseconds.
// No command is run.
import { readFileSync } from "node:fs";
import { checkCommand } from "cc-safety-net/api";

function timed(call) {
  const started = performance.now();
  return [checkCommand(call).kind !== "allow", performance.now() - started];
}

console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(timed)));
