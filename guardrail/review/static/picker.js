// The list on a card from which a person picks any answer, or ticks several tools.
const nameOf = (box) => box.parentElement.textContent.trim().toLowerCase();

// Shows the answers whose names hold what was typed, and those that are ticked. Returns the best match.
export function narrow(picker) {
  const typed = picker.elements.narrow.value.trim().toLowerCase();
  const boxes = [...picker.querySelectorAll("[name=picked]")];
  const matches = boxes.filter((box) => nameOf(box).includes(typed));
  for (const box of boxes) box.closest("li").hidden = !box.checked && !matches.includes(box);
  return matches.find((box) => nameOf(box) === typed) ?? matches[0];
}

// Returns the label that was picked, or undefined while the person is still picking.
export function pickedLabel(picker) {
  const field = picker.elements.narrow;
  if (field.value.trim() && document.activeElement === field) {
    const best = narrow(picker);
    if (!best) return undefined;
    best.checked = true;
    field.value = "";
    narrow(picker);
    if (best.type === "checkbox") return undefined;
  }
  const boxes = [...picker.querySelectorAll("[name=picked]:checked")];
  const labels = boxes.map((box) => JSON.parse(box.value));
  return boxes[0]?.type === "checkbox" ? labels.flat() : labels[0];
}
