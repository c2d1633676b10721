// The tiles at the top: what is open, what has ended since the gateway started, and today's spend.

import { $, fill, repeat } from "./dom.js";
import { clock, compact, count, sum, tokensIn } from "./format.js";
import { OUTCOMES } from "./outcomes.js";

export function drawTotals(snapshot) {
  const { open, outcomes, tokens, recovery, since } = snapshot;
  fill($("#totals"), {
    open: count(open),
    trouble: trouble(snapshot),
    since: clock(new Date(since * 1000)),
    ended: count(sum(Object.values(outcomes))),
    "tokens-in": compact(tokensIn(tokens)),
    "tokens-out": compact(tokens.output_tokens),
    cached: compact(tokens.cache_read_tokens),
    resumes: count(recovery.further_attempts),
    reattaches: count(recovery.reattaches),
  });
  drawOutcomes(outcomes);
  drawSpend(snapshot.spend);
}

// The costs come as words, since they may be unknown in whole or in part.
function drawSpend(spend) {
  $("#spend").hidden = !spend;
  if (!spend) return;
  const wasRead = "tokens" in spend;
  fill($("#spend"), {
    cost: spend.cost,
    billed: wasRead ? `${compact(spend.tokens)} tokens` : "",
    "on-recovery": spend.recovery_cost + (wasRead ? `, ${compact(spend.recovery_tokens)} tokens` : ""),
    problem: spend.problem && `The ledger cannot be written: ${spend.problem}`,
  });
}

function trouble({ open, live }) {
  if (!open) return "idle";
  const troubled = live.filter((request) => request.cause).length;
  if (!troubled) return "none in trouble";
  const mayBeMore = troubled === live.length && open > troubled;
  return `${troubled}${mayBeMore ? " or more" : ""} met a failure`;
}

function drawOutcomes(counts) {
  const outcomes = Object.keys(OUTCOMES);
  repeat($("#shares"), "#stretch", outcomes.filter((outcome) => counts[outcome]), (node, outcome) => {
    node.className = outcome;
    node.style.flexGrow = counts[outcome];
  });
  repeat($("#outcomes"), "#outcome", outcomes, (node, outcome) => {
    $(".swatch", node).className = `swatch ${outcome}`;
    fill(node, { count: count(counts[outcome] ?? 0), ...OUTCOMES[outcome] });
  });
}
