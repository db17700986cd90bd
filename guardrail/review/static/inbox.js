// Posts answers, and adds new asks at the end. No card moves by itself, so a click lands on the ask that was read.
const by = document.querySelector("#by");
const status = document.querySelector("#status");
by.value = localStorage.by ?? by.value;
by.onchange = () => (localStorage.by = by.value);

function report(card, text, tone) {
  Object.assign(card.querySelector(".outcome"), { textContent: text, hidden: false, className: `notice outcome ${tone}` });
}

function setOpen(card, isOpen) {
  for (const control of card.querySelectorAll("button, input")) control.disabled = !isOpen;
}

document.querySelector("main").onclick = async ({ target }) => {
  if (!target.matches("button") || !by.reportValidity()) return;
  const card = target.closest(".waiting");
  const reply = { id: card.id, approved: target.value === "true", by: by.value, note: card.querySelector(".note").value };
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(reply) };
  setOpen(card, false);
  const response = await fetch(`/v1/approvals/answer${location.search}`, request).catch(() => null);
  if (response?.ok) return report(card, `${reply.approved ? "Approved" : "Refused"} by ${reply.by}.`, target.className);
  report(card, response ? await response.text() : "Nothing was saved: guardrail review is not running.", "bad");
  setOpen(card, true);
};

async function refresh() {
  const response = await fetch(location.href).catch(() => null);
  status.textContent = response?.ok ? "" : "New asks cannot be fetched.";
  status.className = "bad";
  if (response?.ok) {
    const now = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const card of document.querySelectorAll(".waiting")) card.classList.toggle("closed", !now.getElementById(card.id));
    for (const card of now.querySelectorAll(".waiting")) {
      if (!document.getElementById(card.id)) document.querySelector(".empty").before(card);
    }
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
