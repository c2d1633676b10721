// Keeps the open row that is being read at its place on the screen, while what is above it grows or shrinks.

import { $ } from "./dom.js";

let padding = 0; // above the page, where it would have to scroll beyond its top

export function keepingPlace(change) {
  const open = [...document.querySelectorAll(".request[open]")];
  if (!open.length) pad(0);
  const anchor = open.find(isOnScreen);
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) shiftBy(anchor.getBoundingClientRect().top - before);
}

function isOnScreen(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > $("header").offsetHeight && top < innerHeight;
}

function shiftBy(pixels) {
  if (Math.abs(pixels) < 1) return; // any call would stop a smooth scroll
  const wanted = scrollY - padding + pixels;
  pad(Math.max(-wanted, 0));
  scrollTo(scrollX, Math.max(wanted, 0));
}

function pad(pixels) {
  padding = pixels;
  $("main").style.paddingTop = `${pixels}px`;
}
