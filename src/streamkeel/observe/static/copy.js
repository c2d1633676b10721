// The buttons that copy the code beside them.

import { $, write } from "./dom.js";

const FEEDBACK_MS = 2000;

export function enableCopyButtons() {
  document.addEventListener("click", ({ target }) => {
    if (target.matches("button.copy")) copy(target);
  });
}

function copy(button) {
  getSelection().selectAllChildren($("code", button.parentElement));
  // A page on plain HTTP has no navigator.clipboard, unless it is on this machine.
  const isCopied = document.execCommand("copy");
  write(button, isCopied ? "Copied" : "Selected");
  setTimeout(write, FEEDBACK_MS, button, "Copy");
}
