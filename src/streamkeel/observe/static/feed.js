// The connection to /events: the key, and trying again.

const QUIET_MS = 10_000; // a snapshot is due every second
const LONGEST_WAIT_MS = 5000;

// onTrouble gets "lost", "full", "foreign", "locked" or "refused".
export function openFeed(onSnapshot, onTrouble) {
  let wait = 250;
  let timer, socket;

  async function connect() {
    hangUp();
    const key = sessionStorage.getItem("key");
    // A browser never tells why a WebSocket was refused, so a plain request goes first.
    const status = await fetch("events", {
      method: "HEAD",
      headers: key ? { "x-streamkeel-key": key } : {},
      signal: AbortSignal.timeout(QUIET_MS),
    }).then((response) => response.status, () => 0);
    if (status === 401) return onTrouble(key ? "refused" : "locked");
    if (status === 403) return retry("foreign");
    if (status !== 200) return retry(status === 503 ? "full" : "lost");

    hangUp();
    const url = new URL("events", location.href.replace(/^http/, "ws"));
    socket = new WebSocket(url, key ? ["streamkeel", `key.${hex(key)}`] : ["streamkeel"]);
    socket.onclose = () => retry("lost");
    socket.onmessage = (message) => {
      wait = 250;
      expectMore();
      onSnapshot(JSON.parse(message.data));
    };
    expectMore();
  }

  function expectMore() {
    clearTimeout(timer);
    timer = setTimeout(retry, QUIET_MS, "lost");
  }

  function retry(state) {
    hangUp();
    onTrouble(state);
    timer = setTimeout(connect, wait);
    wait = Math.min(wait * 2, LONGEST_WAIT_MS);
  }

  function hangUp() {
    clearTimeout(timer);
    if (!socket) return;
    socket.onclose = socket.onmessage = null;
    socket.close();
  }

  function useKey(key) {
    // A key is printable ASCII. Anything else could not go in a header, and is refused like any wrong key.
    sessionStorage.setItem("key", key.trim().replace(/[^!-~]/g, "?"));
    connect();
  }

  function start() {
    if (!location.hash.startsWith("#key=")) return connect();
    const key = unescape(location.hash.slice("#key=".length)); // unlike decodeURIComponent, it allows a lone %
    history.replaceState(null, "", location.pathname);
    useKey(key);
  }

  addEventListener("hashchange", start);
  start();
  return useKey;
}

function hex(text) {
  return [...text].map((character) => character.charCodeAt(0).toString(16)).join("");
}
