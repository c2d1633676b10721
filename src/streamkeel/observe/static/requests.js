// The two lists of requests. While a row is open they are held: rows change in place, but none comes, goes or moves.

import { $, arrange, write } from "./dom.js";
import { count, plural } from "./format.js";
import { Row } from "./row.js";

const SCALES = [15, 30, 60, 120, 300, 600, 1800, 3600];

let rows = new Map(); // those on the page, by request id

export function drawRequests(snapshot) {
  const { live, open } = snapshot;
  const recent = recentToShow(snapshot);
  const isHeld = [...rows.values()].some((row) => row.node.open);
  if (!isHeld) layOut(live, recent, snapshot);

  const known = new Map([...live, ...snapshot.recent].map((request) => [request.id, request]));
  const scale = liveScale(live);
  for (const [id, row] of rows) {
    if (known.has(id)) row.draw(known.get(id), snapshot, scale);
    else row.loseTrack();
  }

  const waiting = [...live, ...recent].filter((request) => !rows.has(request.id));
  document.body.classList.toggle("held", isHeld);
  write($("#waiting"), waiting.length ? `Show ${plural(waiting.length, "newer request")}` : "Close rows");
  write($("#live-note"), open > live.length ? `${live.length} of ${count(open)}: those in trouble, then the oldest` : "");
  write($("#no-live"), open ? "Newer requests wait until the open row is closed." : "No request is open.");
  write($("#no-recent"), snapshot.recent.length ? "All recent requests were clean." : "No request has ended yet.");
}

export function closeRows() {
  for (const row of rows.values()) row.node.open = false;
}

function recentToShow({ recent }) {
  const ended = (request) => request.started + request.seconds;
  const hidesClean = $("#troubled").checked;
  const wanted = recent.filter((request) => !(hidesClean && request.outcome === "clean"));
  return wanted.sort((a, b) => ended(b) - ended(a));
}

function layOut(live, recent, snapshot) {
  const rowOf = (request) => rows.get(request.id) ?? new Row(request, snapshot);
  const nodesOf = (requests) => requests.map((request) => rows.get(request.id).node);
  const focused = document.activeElement;
  rows = new Map([...live, ...recent].map((request) => [request.id, rowOf(request)]));
  arrange($("#live"), nodesOf(live));
  arrange($("#recent"), nodesOf(recent));
  // A row that moves to the other list loses the focus.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

// Live requests share one scale, with room to grow into.
function liveScale(live) {
  const longest = Math.max(0, ...live.map((request) => request.seconds));
  return SCALES.find((scale) => scale > longest) ?? longest;
}
