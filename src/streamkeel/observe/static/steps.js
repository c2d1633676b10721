// A request's marks as steps: spans that last until the next one, and the moments between them.
// Each step is {kind, at, label, leg}, and a span has `seconds` too. Times count from the request's start.

const WAYS = {
  fresh: "tried again",
  prefill: "resumed by prefill",
  asked: "asked the model to go on",
  restart: "began the answer afresh",
  notes: "went on from its thinking, as notes",
  checkpoint: "resumed from the provider's checkpoint",
  call: "asked for the rest of the tool call",
};
const SPANS = {
  waiting: "waiting for the upstream",
  thinking: "thinking",
  text: "text",
  call: "tool call",
  silence: "silence",
};
const SHORTEST_GAP = 0.05; // seconds after a moment that are worth a step of their own

export function stepsOf(request, { phrases, silence }) {
  const marks = marksOf(request, silence);
  const steps = [];
  let span = "waiting"; // the kind that goes on after a reattach
  marks.forEach(({ kind, at, note, leg }, index) => {
    const previous = marks[index - 1];
    const next = marks[index + 1];
    const seconds = Math.max((next?.at ?? request.seconds) - at, 0);
    if (kind === "failure") {
      steps.push({ kind, at, leg, label: phrases[note] ?? note, cause: note });
      if (seconds > SHORTEST_GAP) steps.push({ kind: "backoff", at, seconds, label: "waiting to try again" });
    } else if (kind === "attempt") {
      if (previous?.kind === "failure") steps.push({ kind, at, leg, label: attemptLabel(note, previous.leg, leg) });
    } else if (kind === "reattach") {
      steps.push({ kind, at, leg, label: "reattached at the very byte, at no cost" });
      if (seconds > SHORTEST_GAP) steps.push({ kind: span, at, leg, seconds, label: SPANS[span] });
    } else {
      span = kind;
      steps.push({ kind, at, leg, seconds, label: SPANS[kind] ?? kind });
    }
  });
  if (request.outcome) steps.push({ kind: `end ${request.outcome}`, at: request.seconds, label: ending(request, phrases) });
  return steps;
}

function marksOf(request, silence) {
  const marks = request.marks.map(([time, kind, note, leg]) => {
    return { kind, note, at: Math.max(time - request.started, 0), leg: request.legs[leg] };
  });
  // The gateway marks a silence when it is over. So one that goes on is added here, and one with a reattach in it is late.
  const latest = marks.at(-1);
  const heard = request.heard - request.started;
  const awaitsBytes = latest && !["failure", "silence"].includes(latest.kind);
  if (awaitsBytes && request.seconds - heard > silence) {
    marks.push({ kind: "silence", at: Math.max(heard, latest.at), leg: latest.leg });
  }
  return marks.sort((a, b) => a.at - b.at);
}

function attemptLabel(note, from, to) {
  const [way, effort] = note.split(" ");
  let label = WAYS[way] ?? way;
  if (to.target !== from.target) label = `failed over, and ${label}`;
  else if (to.key !== from.key) label = `took another key, and ${label}`;
  return effort ? `${label}, with the effort lowered to ${effort}` : label;
}

function ending({ outcome, cause, status }, phrases) {
  if (outcome === "cut") return `gave up, and told the client that the reply is incomplete: ${phrases[cause]}`;
  if (outcome === "refused" && status === 200) return `gave the client an error in the stream: ${phrases[cause]}`;
  if (outcome === "refused") return `gave the client HTTP ${status}: ${phrases[cause]}`;
  if (outcome === "client_left") return "the client left";
  return "the reply is whole";
}
