// Moves through the queue and posts labels. All markup comes from the server, escaped there.
import { narrow, pickedLabel } from "./picker.js";

const LABELS = "/v1/guard/labels";
const REFUSED = 400; // the status of a request that would fail again
const find = (selector) => document.querySelector(selector);
const entries = [...document.querySelectorAll(".entry")];
const card = find("#card");
const token = find("[name=token]").value;
const view = new URLSearchParams(location.search); // the filters and the page
const kept = view.getAll("keep"); // the rows to start on
const given = JSON.parse(sessionStorage.given ?? "[]"); // what undo takes back; it outlasts a reload
const idsOf = (entry) => JSON.parse(entry.dataset.rows);
const labelOf = (entry) => JSON.parse(entry.dataset.review);
const inWords = (label) => (Array.isArray(label) ? label.join(", ") || "no tool" : label ?? "");
const isCounted = (entry) => (labelOf(entry) !== null) === (view.get("show") === "labelled");
let current;

function say(text, isProblem = false) {
  find("#status").textContent = text;
  find("#status").classList.toggle("bad", isProblem);
}

async function post(path, body) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`${path}?token=${token}`, request).catch(() => {
    throw new Error("guardrail review is not running.");
  });
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response.text();
}

// Input is dropped while the card changes, so that no label lands on a step that nobody has seen.
async function act(work) {
  if (card.ariaBusy === "true") return;
  card.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    say(`Nothing was saved: ${error.message}`, true);
  } finally {
    card.ariaBusy = "false";
  }
}

async function show(entry) {
  if (!entry) return;
  current?.removeAttribute("aria-current");
  current = entry;
  entry.ariaCurrent = "true";
  entry.scrollIntoView({ block: "nearest", inline: "nearest" });
  try {
    card.innerHTML = await post("/card", { ids: idsOf(entry) });
  } catch (error) {
    const textContent = `This card cannot be shown: ${error.message}`;
    card.replaceChildren(Object.assign(document.createElement("p"), { className: "empty", textContent }));
  }
}

function mark(entry, label) {
  const wasCounted = isCounted(entry);
  entry.dataset.review = JSON.stringify(label);
  entry.querySelector(".given").textContent = inWords(label);
  const change = (isCounted(entry) - wasCounted) * idsOf(entry).length;
  for (const count of [find("#matches .count"), ...entry.parentElement.querySelectorAll(".count")]) {
    count.dataset.count = Number(count.dataset.count) + change;
    count.textContent = Number(count.dataset.count).toLocaleString("en");
  }
}

function keepForUndo() {
  sessionStorage.given = JSON.stringify(given.slice(-200));
}

// Loads a view afresh, starting on these rows if it has them.
function reload(ids = [], query = view) {
  const address = new URLSearchParams(query);
  address.set("token", token);
  for (const id of ids) address.append("keep", id);
  sessionStorage.message = JSON.stringify([find("#status").textContent, find("#status").matches(".bad")]);
  location.replace(`/queue?${address}`);
  return new Promise(() => {}); // stays busy until the page is gone
}

async function giveLabel(label) {
  const boxes = [...card.querySelectorAll("#members input")];
  const unticked = boxes.filter((box) => !box.checked).flatMap((box) => JSON.parse(box.value));
  const ids = idsOf(current).filter((id) => !unticked.includes(id));
  if (!ids.length) throw new Error("Tick at least one step.");
  const following = entries.slice(entries.indexOf(current) + 1).find(isCounted);
  const change = { ids, label, replaces: labelOf(current) };
  try {
    await post(LABELS, change);
  } catch (error) {
    if (error.cause !== REFUSED) throw error;
    say(`Nothing was saved: ${error.message}`, true);
    return reload(idsOf(following ?? current)); // this page is out of date
  }
  const shown = unticked.length ? boxes.find((box) => box.checked).parentElement : current;
  const name = shown.querySelector("code").textContent.slice(0, 100);
  given.push({ ...change, name, view: String(view) });
  keepForUndo();
  const steps = ids.length === 1 ? "1 step" : `${ids.length} steps`;
  say(label === null ? `Removed the label from ${steps}.` : `Labelled ${steps} ${inWords(label)}.`);
  if (unticked.length) return reload(unticked); // they come back as a group of their own
  mark(current, label);
  return following ? show(following) : reload();
}

async function undo() {
  const last = given.at(-1);
  if (!last) return say("Nothing to undo.");
  const refusal = await post(LABELS, { ids: last.ids, label: last.replaces, replaces: last.label }).then(
    () => null,
    (error) => (error.cause === REFUSED ? error : Promise.reject(error)), // any other failure can be tried again
  );
  given.pop();
  keepForUndo();
  if (refusal) return say(`Not undone: ${last.name}. ${refusal.message}`, true);
  say(`Undone: ${last.name}`);
  const entry = entries.find((entry) => String(idsOf(entry)) === String(last.ids));
  if (!entry) return reload(last.ids, last.view);
  mark(entry, last.replaces);
  await show(entry);
}

const move = (by) => act(() => show(entries[entries.indexOf(current) + by]));
const shortcuts = {
  j: () => move(1),
  k: () => move(-1),
  p: () => find("#narrow")?.focus(),
  "/": () => find("[name=search]").select(),
};

document.onkeydown = (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") return target.blur();
  if (target.matches("select, input:not([type=checkbox], [type=radio])")) return;
  const button = [...document.querySelectorAll("[data-key]")].find((button) => button.dataset.key === key);
  if (!button && !shortcuts[key]) return;
  event.preventDefault();
  if (!button) shortcuts[key]();
  else if (!event.repeat) button.click(); // a key held down must not label the whole queue
};

card.onclick = (event) => {
  const button = event.target.closest("button[value]");
  if (button && event.detail < 2) act(() => giveLabel(JSON.parse(button.value))); // nor a double click two groups
};
card.oninput = ({ target }) => target.id === "narrow" && narrow(target.form);
card.onsubmit = (event) => {
  event.preventDefault();
  const label = pickedLabel(event.target);
  if (label !== undefined) act(() => giveLabel(label));
};
find("#undo").onclick = () => act(undo);
for (const entry of entries) entry.onclick = () => act(() => show(entry));
for (const select of document.querySelectorAll("#filters select")) select.onchange = () => select.form.requestSubmit();

view.delete("keep");
history.replaceState(null, "", `?${view}`);
say(...JSON.parse(sessionStorage.message ?? '[""]'));
sessionStorage.removeItem("message");
act(() => show(entries.find((entry) => idsOf(entry).some((id) => kept.includes(id))) ?? entries[0]));
