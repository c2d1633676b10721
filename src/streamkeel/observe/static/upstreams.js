// A card for each upstream: its state, its targets that are at fault, and its keys.

import { $, badge, fill, repeat } from "./dom.js";
import { compact, count, joined, plural, roughly, sum, tokensIn } from "./format.js";

const STATES = {
  unknown: ["neutral", "no answer yet"],
  healthy: ["good", "healthy"],
  waiting: ["neutral", "waiting for an answer"],
  silent: ["doubtful", "not answering"],
  degraded: ["doubtful", "partly failing"],
  failing: ["bad", "failing"],
};
const KEY_TONES = { ready: "neutral", limited: "doubtful", spent: "doubtful", refused: "bad" };

export function drawUpstreams(snapshot) {
  repeat($("#upstreams"), "#upstream", snapshot.upstreams, (node, upstream) => draw(node, upstream, snapshot));
}

function draw(node, upstream, snapshot) {
  const { name, kind, open, outcomes, tokens, answered, faults, more_faults, keys, more_keys } = upstream;
  badge(node, ...stateOf(upstream));
  fill(node, {
    name,
    kind: kind === name ? "" : kind,
    load: joined(
      `${count(open)} open`,
      `${count(sum(Object.values(outcomes)))} ended`,
      `${compact(tokensIn(tokens))} tokens in, ${compact(tokens.output_tokens)} out`,
    ),
    answered: answered === null ? "" : `Answered a request sent ${roughly(snapshot.now - answered)} ago`,
    "more-faults": more_faults ? `and ${plural(more_faults, "more model")}` : "",
    "more-keys": joined(...Object.entries(more_keys).map(([state, n]) => `${count(n)} more ${state}`)),
  });
  repeat($(".faults", node), "#fault", faults, (line, fault) => {
    fill(line, { model: fault.target.slice(name.length + 1), what: describe(fault, snapshot) });
  });
  repeat($(".keys", node), "#pooled", keys, (line, key) => {
    badge(line, KEY_TONES[key.state], key.state);
    fill(line, { label: key.label, use: describeKey(key) });
  });
}

function stateOf({ state, open, outcomes, faults }) {
  const wasTried = open || faults.length || Object.keys(outcomes).length;
  if (state === "unknown" && !wasTried) return ["neutral", "not tried yet"];
  return STATES[state];
}

function describe({ cause, time, cooling }, { now, phrases }) {
  const ago = `${roughly(now - time)} ago`;
  if (!cause) return `no answer to a request sent ${ago}`;
  return joined(`${phrases[cause]}, ${ago}`, cooling ? `cooling down for ${roughly(cooling)}` : "no later request answered");
}

function describeKey({ state, back_in, requests, models, more_models }) {
  const use = plural(requests, "request");
  if (state === "ready") return use;
  const named = more_models ? [...models, `${count(more_models)} more`] : models;
  return joined(
    use,
    named.length && `only for ${named.join(", ")}`,
    back_in ? `rests for ${roughly(back_in)}` : "tried again when needed",
  );
}
