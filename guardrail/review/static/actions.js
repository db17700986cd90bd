// The buttons that change the guard: each posts its value, and the page is then loaded afresh.
const status = document.querySelector("#status");
const address = (path) => `${path}?${new URLSearchParams({ token: new URLSearchParams(location.search).get("token") })}`;

for (const button of document.querySelectorAll("[data-post]")) {
  button.onclick = async () => {
    button.disabled = true;
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ id: button.value }) };
    const response = await fetch(address(button.dataset.post), request).catch(() => null);
    if (response?.ok) {
      sessionStorage.done = await response.json();
      history.scrollRestoration = "manual"; // the message is at the top
      return location.reload();
    }
    const problem = response ? await response.text() : "Nothing was changed: guardrail review is not running.";
    Object.assign(button.closest(".panel").querySelector(".problem"), { textContent: problem, hidden: false });
    button.disabled = false;
  };
}

for (const button of document.querySelectorAll(".copy")) {
  button.onclick = async () => {
    await navigator.clipboard.writeText(JSON.parse(button.dataset.text));
    button.textContent = "Copied";
  };
}

async function follow(progress) {
  const response = await fetch(address("/training/progress")).catch(() => null);
  const step = response?.ok ? await response.json() : "guardrail review is not running";
  if (step === null) return location.reload();
  progress.textContent = step;
  setTimeout(follow, 500, progress);
}
document.querySelectorAll("#progress").forEach(follow);

status.textContent = sessionStorage.done ?? "";
sessionStorage.removeItem("done");
