// How to point each client at this gateway. It shows until a request has reached an upstream.

import { $, fill, repeat } from "./dom.js";

const REMARKS = {
  "Gemini CLI": "In /auth, choose the API key. A Google login goes past the gateway.",
  OpenCode: "Then choose one of Anthropic’s models.",
};

export function drawHint(snapshot) {
  const { live, recent, recovery, needs_key, passes_credentials } = snapshot;
  $("#hint").hidden = recovery.first_attempts > 0 || [...live, ...recent].some((request) => request.attempts);
  $("#hint-key").hidden = !needs_key;
  $("#hint-login").hidden = !passes_credentials;
  repeat($("#commands"), "#command", Object.entries(commands(snapshot)), (node, [client, line]) => {
    fill(node, { client, line, remark: REMARKS[client] ?? "" });
  });
}

function commands(snapshot) {
  // The address stands inside a shell's quotes, which have no escape for their own mark.
  const url = new URL(".", location).href.slice(0, -1).replaceAll("'", "%27");
  const key = snapshot.needs_key ? "$KEY" : "any";
  const codex = `model_providers.streamkeel={name="streamkeel",base_url="${url}/v1",env_key="STREAMKEEL_KEY"}`;
  const opencode = JSON.stringify({ provider: { anthropic: { options: { baseURL: `${url}/v1` } } } });
  return {
    "Claude Code": `ANTHROPIC_BASE_URL='${url}' ${claudeKey(snapshot, key)}claude`,
    Codex: `STREAMKEEL_KEY=${key} codex -c model_provider=streamkeel -c '${codex}'`,
    "Gemini CLI": `GOOGLE_GEMINI_BASE_URL='${url}' GEMINI_API_KEY=${key} gemini`,
    OpenCode: `ANTHROPIC_API_KEY=${key} OPENCODE_CONFIG_CONTENT='${opencode}' opencode`,
  };
}

function claudeKey({ needs_key, passes_credentials }, key) {
  if (!passes_credentials) return `ANTHROPIC_AUTH_TOKEN=${key} `;
  // The client's own login goes upstream, so the gateway's key must not take its place.
  return needs_key ? `ANTHROPIC_CUSTOM_HEADERS="x-streamkeel-key: ${key}" ` : "";
}
