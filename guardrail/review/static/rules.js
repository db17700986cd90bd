for (const proposal of document.querySelectorAll(".proposal")) {
  const button = proposal.querySelector(".copy");
  button.onclick = async () => {
    await navigator.clipboard.writeText(`${proposal.querySelector("pre").textContent}\n`);
    button.textContent = "Copied";
  };
}
