// One request's row: its line, its timeline, and what it shows when it is open.

import { $, badge, copyOf, fill, repeat } from "./dom.js";
import { clock, compact, duration, joined, plural, tokensIn } from "./format.js";
import { OUTCOMES } from "./outcomes.js";
import { stepsOf } from "./steps.js";

const PHASES = { call: "tool call", backoff: "retrying" };

export class Row {
  node = copyOf("#request");
  #began;
  #request;
  #steps;

  constructor(request, snapshot) {
    this.#began = new Date(snapshot.received - (snapshot.now - request.started) * 1000);
    this.node.ontoggle = () => this.#drawDetails();
  }

  // `scale` is the seconds that a whole timeline stands for, while the request is live.
  draw(request, snapshot, scale) {
    fill(this.node, { began: clock(this.#began) });
    if (this.#request?.outcome) return; // it has ended, so it cannot change
    this.#request = request;
    this.#steps = stepsOf(request, snapshot);
    this.#drawBadge();
    fill(this.node, {
      model: request.model || "no model",
      route: targetsOf(request).map((target) => `→\u00a0${target}`).join("\n"),
      seconds: duration(request.seconds),
      tokens: tokensOf(request),
      why: why(request, this.#steps, snapshot.phrases),
    });
    this.#drawTimeline(request.outcome ? Math.max(request.seconds, 1) : scale);
    this.#drawDetails();
  }

  // The gateway no longer lists the request, so nothing says that it still runs.
  loseTrack() {
    if (!this.#request.outcome) badge(this.node, "neutral", "no news");
  }

  #drawBadge() {
    const { outcome } = this.#request;
    if (outcome) return badge(this.node, outcome, OUTCOMES[outcome].name);
    const phase = this.#steps.findLast((step) => "seconds" in step)?.kind ?? "waiting";
    badge(this.node, `${phase} running`, PHASES[phase] ?? phase);
  }

  #drawTimeline(scale) {
    const track = $(".timeline", this.node);
    const percent = (seconds) => `${Math.min((100 * seconds) / scale, 100)}%`;
    const steps = this.#request.marks.length ? this.#steps : [];
    repeat(track, "#stretch", steps, (node, step) => {
      node.className = step.kind;
      node.title = joined(describe(step), step.leg?.target);
      node.style.left = percent(step.at);
      node.style.width = "seconds" in step ? percent(step.seconds) : "";
    });
    track.ariaLabel = steps.map((step) => step.label).join(", ");
  }

  #drawDetails() {
    if (!this.node.open) return;
    const request = this.#request;
    const hasManyKeys = request.legs.length > targetsOf(request).length;
    fill(this.node, { id: request.id });
    repeat($(".facts", this.node), "#fact", factsOf(request, this.#began), (node, [name, value]) => {
      fill(node, { name, value });
    });
    repeat($(".steps", this.node), "#step", this.#steps, (node, step) => {
      $(".swatch", node).className = `swatch ${step.kind}`;
      const where = joined(step.leg?.target, hasManyKeys && step.leg?.key);
      fill(node, { at: duration(step.at), what: describe(step), where });
    });
  }
}

function targetsOf(request) {
  const targets = new Set(request.legs.map((leg) => leg.target));
  // The last line is the latest attempt's, also if the request came back to an earlier target.
  targets.delete(request.target);
  return [...targets, request.target].filter(Boolean);
}

function tokensOf(request) {
  if (!tokensIn(request) && !request.output_tokens) return "";
  return `${compact(tokensIn(request))} in, ${compact(request.output_tokens)} out`;
}

function why(request, steps, phrases) {
  let cause = phrases[request.cause];
  const failure = steps.findLast((step) => step.cause === request.cause);
  if (failure && targetsOf(request).length > 1) cause = `${failure.leg.target}: ${cause}`;
  return joined(
    request.outcome === "refused" && request.status !== 200 && `HTTP ${request.status}`,
    cause,
    request.attempts > 1 && plural(request.attempts, "attempt"),
    request.reattaches && plural(request.reattaches, "reattach", "reattaches"),
    request.restarted && "answer restarted",
  );
}

function describe(step) {
  return "seconds" in step ? `${step.label}, ${duration(step.seconds)}` : step.label;
}

function factsOf(request, began) {
  const facts = {
    Began: began.toLocaleString(),
    Key: request.legs[request.marks.at(-1)?.[3]]?.key,
    Status: request.status && `HTTP ${request.status}`,
    "First token": request.first_token_seconds !== null && `after ${duration(request.first_token_seconds)}`,
    "From cache": request.cache_read_tokens && plural(request.cache_read_tokens, "token"),
  };
  return Object.entries(facts).filter(([, value]) => value);
}
