// Shows the panel of the selected box. Without scripts, all the panels show.
const boxes = [...document.querySelectorAll(".box")];

function select(chosen) {
  for (const box of boxes) {
    box.setAttribute("aria-pressed", box === chosen);
    document.getElementById(box.getAttribute("aria-controls")).hidden = box !== chosen;
  }
}

for (const box of boxes) {
  box.addEventListener("click", () => select(box));
  box.addEventListener("focus", () => select(box));
}
select(document.querySelector(".box.wrong") ?? boxes[0]);
