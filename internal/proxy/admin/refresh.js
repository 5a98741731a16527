// Replaces the parts marked data-live every few seconds. Forms are outside them, so typing is not disturbed.
const interval = 5000;

async function refresh() {
  // A URL with a login in it cannot be fetched.
  const response = await fetch(location.origin + location.pathname + location.search, {signal: AbortSignal.timeout(interval)});
  if (!response.ok) throw new Error("status " + response.status);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const selection = getSelection();
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    const beingCopied = part.id !== "state" && !selection.isCollapsed && selection.containsNode(part, true);
    if (next && !beingCopied && !next.isEqualNode(part)) part.replaceWith(next);
  }
}

let running = false;

async function tick() {
  if (running || document.hidden) return;
  running = true;
  const answered = await refresh().then(() => true, () => false);
  document.getElementById("silent").hidden = answered;
  document.getElementById("readiness").hidden = !answered;
  running = false;
}

setInterval(tick, interval);
document.addEventListener("visibilitychange", tick);
