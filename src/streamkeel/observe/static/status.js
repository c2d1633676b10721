// Joins the feed to the page's parts, and says whether what they show is current.

import { keepingPlace } from "./anchor.js";
import { enableCopyButtons } from "./copy.js";
import { $, write } from "./dom.js";
import { openFeed } from "./feed.js";
import { clock, count } from "./format.js";
import { drawHint } from "./hint.js";
import { closeRows, drawRequests } from "./requests.js";
import { drawTotals } from "./totals.js";
import { drawUpstreams } from "./upstreams.js";

const LINKS = {
  connecting: "Connecting…",
  live: "Connected",
  lost: "Connection lost, trying again…",
  full: "Too many viewers, trying again…",
  foreign: "Without a client key, only the gateway’s own user may look",
  locked: "Key needed",
  refused: "Key needed",
};

let link = "connecting";
let latest = null;
let shown = null; // the latest, unless the page is paused
let paused = false;

function draw() {
  if (!paused) shown = latest;
  keepingPlace(() => {
    drawHeader();
    if (!shown) return;
    drawHint(shown);
    drawTotals(shown);
    drawUpstreams(shown);
    drawRequests(shown);
  });
}

function drawHeader() {
  const isLocked = link === "locked" || link === "refused";
  const [state, words] = currency();
  document.body.dataset.state = state;
  document.title = state === "live" && shown?.open ? `(${count(shown.open)}) streamkeel` : "streamkeel";
  write($("#link"), words);
  write($("#pause"), paused ? "Go on" : "Pause");
  $("#pause").classList.toggle("primary", paused);
  $("#login").hidden = !isLocked;
  $("#wrong-key").hidden = link !== "refused";
  $("main").hidden = $("#pause").hidden = isLocked || !shown;
}

function currency() {
  if (link === "connecting") return [link, LINKS[link]];
  if (link !== "live") return ["stale", LINKS[link]];
  if (!paused) return [link, LINKS[link]];
  if (shown.since !== latest.since) return ["stale", "Paused, and the gateway has restarted since"];
  return ["paused", `Paused at ${clock(new Date(shown.received))}`];
}

function onSnapshot(snapshot) {
  link = "live";
  latest = { ...snapshot, received: Date.now() };
  draw();
}

function onTrouble(state) {
  link = state;
  draw();
  if (!$("#login").hidden) $("#key").select();
}

function release() {
  closeRows();
  draw();
}

const useKey = openFeed(onSnapshot, onTrouble);
$("#login").onsubmit = (event) => {
  event.preventDefault();
  useKey($("#key").value);
};
$("#pause").onclick = () => {
  paused = !paused;
  draw();
};
$("#troubled").onchange = $("#waiting").onclick = release;
document.addEventListener("toggle", draw, { capture: true });
enableCopyButtons();
