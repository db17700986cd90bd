// Moves through the queue and posts labels. All markup comes from the server, escaped there.
const find = (selector) => document.querySelector(selector);
const entries = [...document.querySelectorAll(".entry")];
const card = find("#card");
const token = find("[name=token]").value;
const given = JSON.parse(sessionStorage.given ?? "[]"); // what undo takes back; it outlasts a reload
const idsOf = (entry) => JSON.parse(entry.dataset.rows);
const inWords = (label) => (Array.isArray(label) ? label.join(", ") || "no tool" : label ?? "");
let current;

function say(text, isProblem = false) {
  find("#status").textContent = text;
  find("#status").classList.toggle("bad", isProblem);
}

async function post(path, body) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`${path}?token=${token}`, request).catch(() => {
    throw new Error("Nothing was saved: guardrail review is not running.");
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
    say(error.message, true);
  } finally {
    card.ariaBusy = "false";
  }
}

async function show(entry) {
  if (!entry) return;
  current?.removeAttribute("aria-current");
  current = entry;
  entry.ariaCurrent = "true";
  entry.scrollIntoView({ block: "nearest" });
  try {
    card.innerHTML = await post("/card", { ids: idsOf(entry) });
  } catch (error) {
    card.replaceChildren();
    throw error;
  }
}

function mark(entry, label) {
  entry.dataset.review = JSON.stringify(label);
  entry.querySelector(".given").textContent = inWords(label);
}

function remember(message) {
  sessionStorage.given = JSON.stringify(given.slice(-200));
  say(message);
}

function reload() {
  sessionStorage.message = find("#status").textContent;
  location.reload();
  return new Promise(() => {}); // stays busy until the page is gone
}

async function giveLabel(label) {
  const unticked = [...card.querySelectorAll("#members input:not(:checked)")].flatMap((box) => JSON.parse(box.value));
  const ids = idsOf(current).filter((id) => !unticked.includes(id));
  if (!ids.length) throw new Error("Tick at least one step.");
  await post("/labels", { ids, label });
  given.push({ ids, label: JSON.parse(current.dataset.review) });
  const steps = ids.length === 1 ? "1 step" : `${ids.length} steps`;
  remember(label === null ? `Removed the label from ${steps}.` : `Labelled ${steps} ${inWords(label)}.`);
  if (unticked.length) return reload(); // they come back as a group of their own
  mark(current, label);
  const next = entries[entries.indexOf(current) + 1];
  return next ? show(next) : reload();
}

async function undo() {
  const last = given.pop();
  if (!last) return say("Nothing to undo.");
  await post("/labels", last).catch((error) => {
    if (error.cause !== 400) given.push(last); // or the next try would undo the label before it
    throw error;
  });
  remember("Undone.");
  const entry = entries.find((entry) => String(idsOf(entry)) === String(last.ids));
  if (!entry) return reload();
  mark(entry, last.label);
  await show(entry);
}

function pick() {
  const picker = find("#picked");
  const labels = [...picker.selectedOptions].map((option) => JSON.parse(option.value));
  if (labels.length) act(() => giveLabel(picker.multiple ? labels.flat() : labels[0]));
}

const move = (by) => act(() => show(entries[entries.indexOf(current) + by]));
const shortcuts = {
  j: () => move(1),
  k: () => move(-1),
  p: () => find("#picked")?.focus(),
  "/": () => find("[name=search]").select(),
};

document.onkeydown = (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "Escape") return target.blur();
  if (key === "Enter" && target.id === "picked") return pick();
  if (target.matches("select, input:not([type=checkbox])")) return;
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
card.onsubmit = (event) => {
  event.preventDefault();
  pick();
};
find("#undo").onclick = () => act(undo);
for (const entry of entries) entry.onclick = () => act(() => show(entry));
for (const select of document.querySelectorAll("#filters select")) select.onchange = () => select.form.requestSubmit();

say(sessionStorage.message ?? "");
sessionStorage.removeItem("message");
act(() => show(entries[0]));
