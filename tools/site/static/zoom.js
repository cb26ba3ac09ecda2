// Enlarges a diagram in a dialog, since its labels are illegible at the width of a phone.
"use strict";

const DIAGRAM_SELECTOR = "img[src$='.svg']";

function openZoomDialog(diagram) {
  const dialog = appendElement(document.body, "dialog", {
    className: "lk-zoom",
    ariaLabel: "Enlarged diagram",
    onclick: () => dialog.close(),
    onclose: () => dialog.remove(),
  });
  appendElement(dialog, "button", { textContent: "Close" });
  appendElement(dialog, "img", { src: diagram.src, alt: diagram.alt });
  dialog.style.setProperty("--lk-natural-width", `${diagram.naturalWidth}px`);
  dialog.showModal();
}

function enableDiagramZoom(article) {
  for (const diagram of article.querySelectorAll(DIAGRAM_SELECTOR)) {
    diagram.classList.add("lk-diagram");
    Object.assign(diagram, { role: "button", ariaHasPopup: "dialog", tabIndex: 0 });
    diagram.onclick = () => openZoomDialog(diagram);
    diagram.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault(); // or the key would also press the dialog's button
      openZoomDialog(diagram);
    };
  }
}
