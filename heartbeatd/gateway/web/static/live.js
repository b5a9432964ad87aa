// Keeps the [data-live] parts of a page up to date, and sends forms without leaving it. All of it works without this.

const root = new URL(document.body.dataset.root, location);
const follows = document.body.dataset.follows.split(" ").filter(Boolean);
const headers = { "X-Requested-With": "live.js" };
const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

function say(where, kind, text) {
  if (byId(where).textContent === text && where === "connection") return;
  const note = Object.assign(document.createElement("p"), { className: `flash ${kind}`, textContent: text });
  if (kind === "error") note.role = "alert";
  byId(where).replaceChildren(...(text ? [note] : []));
}

// Changes only what differs, so that focus, selection, open details and typed text stay.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  // Its hidden fields say what the text was based on, so they must not move on without it.
  if (old.nodeName === "FORM" && [...old.querySelectorAll("textarea")].some((box) => box.value !== box.defaultValue)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const idOf = (node) => node.getAttribute?.("id") ?? "";
  const wanted = new Set([...fresh.children].map(idOf));
  for (const child of [...old.children]) if (idOf(child) && !wanted.has(idOf(child))) child.remove();
  let at = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    let match = at;
    while (match && (match.nodeName !== child.nodeName || idOf(match) !== idOf(child))) {
      match = child.nodeType === Node.ELEMENT_NODE ? match.nextSibling : null;
    }
    if (!match) {
      old.insertBefore(child, at);
      continue;
    }
    while (at !== match) at = removed(at);
    at = match.nextSibling;
    morph(match, child);
  }
  while (at) at = removed(at);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

const toEnd = () => scrollTo(0, document.documentElement.scrollHeight);
const growsDown = document.querySelector("[data-grows-down]");

function show(page, selector) {
  const wasAtEnd = innerHeight + scrollY > document.documentElement.scrollHeight - 80;
  for (const part of document.querySelectorAll(selector)) {
    const fresh = page.getElementById(part.id);
    if (fresh) morph(part, fresh);
  }
  document.title = page.title;
  if (growsDown && wasAtEnd) toEnd();
}

// One fetch at a time. Changes that come meanwhile make one more.
let refreshing = null;
let wanted = "";

function refresh(selector = "[data-live]") {
  if (wanted !== "#content") wanted = selector;
  refreshing ??= (async () => {
    while (wanted) {
      const parts = wanted;
      wanted = "";
      const answer = await fetch(location.href, { headers }).catch(() => null);
      const html = await answer?.text().catch(() => "");
      if (answer?.status === 401) location.assign(new URL("signed-out", root));
      else if (answer?.ok && html) show(parse(html), parts);
      else if (answer && !answer.ok) say("connection", "warn", "This page is out of date. Load it again to see why.");
    }
    refreshing = null;
  })();
  return refreshing;
}

function hear(news) {
  if (document.hidden) return;
  if (news === "!") return location.assign(new URL("signed-out", root));
  say("connection", "warn", news === "?" ? "Connection lost. Reconnecting…" : "");
  const isOurs = !follows.length || news.split(" ").some((name) => name === "*" || follows.includes(name));
  if (news !== "?" && isOurs && document.querySelector("[data-live]")) refresh();
}

// A browser gives a site six connections. So one tab that is in view listens, and tells the others.
const tabs = new BroadcastChannel(root.href);
tabs.onmessage = (event) => hear(event.data);
let inView = new AbortController();

function listen(signal) {
  return new Promise((done) => {
    let source, timer;
    const tell = (news) => (tabs.postMessage(news), hear(news));
    const after = (seconds, action) => (clearTimeout(timer), (timer = setTimeout(action, seconds * 1000)));
    const lost = () => (source.close(), tell("?"), after(1, reconnect));
    async function reconnect() {
      // An event source does not say why it failed.
      const answer = await fetch(new URL("account", root), { headers }).catch(() => null);
      if (answer?.status === 401) tell("!");
      else if (!signal.aborted) answer?.ok ? connect() : after(1, reconnect);
    }
    function connect() {
      source = new EventSource(new URL("events", root));
      source.onmessage = (event) => (after(45, lost), tell(event.data));
      source.onerror = () => (source.close(), after(0.3, lost)); // Leaving the page is an error too.
    }
    if (signal.aborted) return done();
    addEventListener("offline", lost, { signal });
    signal.onabort = () => (source.close(), clearTimeout(timer), done());
    connect();
  });
}

function onView(event) {
  inView.abort();
  if (document.hidden || event?.type === "pagehide") return;
  const { signal } = (inView = new AbortController());
  if (!navigator.locks) return listen(signal);
  navigator.locks.request(root.href, { signal }, () => listen(signal)).catch(() => {});
  hear("*"); // What changed before this tab began to hear.
}

document.addEventListener("visibilitychange", onView);
addEventListener("pagehide", onView);
addEventListener("pageshow", (event) => event.persisted && onView());
onView();
if (growsDown && !location.hash) toEnd();

async function send(form, body) {
  const address = new URL(form.getAttribute("action"), location);
  const answer = await fetch(address, { method: "POST", body, headers });
  if (answer.ok && answer.headers.get("Content-Type").startsWith("text/html")) return showAgain(await answer.text(), address);
  // The gateway's own refusal of a size comes as JSON, with 200.
  if (answer.status === 413) return say("flash", "error", "Your proxy refused this as too large. Send less, or raise its limit.");
  const { error, text, to } = await answer.json();
  if (error) return say("flash", "error", error);
  if (to) return location.assign(new URL(to, address));
  if ("keep" in form.dataset) for (const box of form.querySelectorAll("textarea")) box.defaultValue = body.get(box.name);
  else clear(form, body);
  say("flash", "ok", text);
  await refresh("#content");
}

// What was typed while the form was on its way stays.
function clear(form, sent) {
  const typed = [...form.querySelectorAll("textarea")].map((box) => [box, box.value, sent.get(box.name)]);
  form.reset();
  for (const [box, now, then] of typed) if (now !== then) box.value = now.startsWith(then) ? now.slice(then.length) : now;
}

// An action answered with a page, whose links start from the action's address.
function showAgain(html, address) {
  const page = parse(html);
  for (const name of ["href", "action"]) {
    for (const each of page.querySelectorAll(`[${name}^="."]`)) each.setAttribute(name, new URL(each.getAttribute(name), address));
  }
  byId("content").replaceWith(page.getElementById("content"));
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  try {
    await send(form, new FormData(form, event.submitter));
  } catch {
    say("flash", "error", "No answer came from the gateway. Check whether it was done before you try again.");
  }
  form.ariaBusy = null;
});

// With a keyboard, Enter sends and Shift+Enter starts a line.
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") say("flash", "", "");
  const isPlainEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (isPlainEnter && event.target.matches("[data-enter-sends]") && !matchMedia("(pointer: coarse)").matches) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});

byId("flash").addEventListener("click", () => getSelection().isCollapsed && say("flash", "", ""));
