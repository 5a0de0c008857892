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
const first = document.querySelector(".box.wrong") ?? boxes[0];
select(first);

// The graph shrinks to fit only while it stays readable. Beyond that it scrolls, from that box on.
const graph = document.querySelector(".graph");
graph.style.maxWidth = "100%";
graph.style.minWidth = `${0.85 * graph.width.baseVal.value}px`;
const frame = graph.parentElement;
const [outer, inner] = [frame, first ?? graph].map((each) => each.getBoundingClientRect());
frame.scrollBy(
  inner.left + inner.width / 2 - outer.left - outer.width / 2,
  inner.top + inner.height / 2 - outer.top - outer.height / 2,
);
document.querySelector(".scrolls").hidden =
  frame.scrollWidth <= frame.clientWidth && frame.scrollHeight <= frame.clientHeight;
