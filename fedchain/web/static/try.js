// The page of `fedchain serve`. Other people's text enters it through textContent alone.
const $ = (id) => document.getElementById(id);
const STATUSES = {
  verified: ["holds", "Verified: this is the run's final model, neither revoked nor disputed"],
  "node unreachable": ["cannot-tell", "Still serving, but the blockchain node is not answering"],
  stopped: ["broken", "Stopped: this model is not served"],
};
const history = [];
let latest = 0;
let repeat = () => search();

async function call(path, query = {}, body) {
  const headers = { Authorization: `Bearer ${$("token").value}`, "Content-Type": "application/json" };
  const options = { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, options);
  $("sign-in").hidden = response.status !== 401;
  return response;
}

async function showHealth() {
  const health = await call("health").then(
    (response) => response.json(),
    () => ({ error: "The service is not answering." }),
  );
  const [style, text] = STATUSES[health.status] ?? ["cannot-tell", health.error];
  $("health").className = `verdict ${style}`;
  $("status").textContent = text;
  const checked = health.status && `Last verified ${Math.round(health.verified_seconds_ago)} s ago.`;
  $("detail").textContent = [health.detail, checked, ...(health.caveats ?? [])].filter(Boolean).join(" ");
  $("model-hash").textContent = health.model_hash;
  $("run").textContent = health.run;
}

function card(entry) {
  const node = $("card").content.cloneNode(true);
  const name = entry.title || entry.item;
  const notes = [entry.rank && `#${entry.rank}`, entry.title && entry.item, entry.covered === false && "not on the chain"];
  node.querySelector(".title").textContent = name;
  node.querySelector(".id").textContent = notes.filter(Boolean).join(" · ");
  node.querySelector(".like").onclick = () => show(`Similar to ${name}`, call("similar", { item: entry.item }));
  node.querySelector(".buy").onclick = () => {
    history.push({ item: entry.item, name });
    forHistory();
  };
  if (entry.picture) showPicture(node.querySelector("img"), entry.item);
  return node;
}

// Fetched, not linked, because the request may need the token.
async function showPicture(image, item) {
  const response = await call("picture", { item });
  if (!response.ok) return;
  image.onload = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(await response.blob());
  image.hidden = false;
}

async function show(heading, request) {
  const turn = ++latest;
  const answer = await request.then(
    (response) => response.json(),
    () => ({ error: "The service is not answering." }),
  );
  if (turn !== latest) return;
  $("heading").textContent = heading;
  const stranger = answer.known === false && "This customer is unknown, so these suit someone with no history.";
  $("message").textContent = answer.error || stranger || (answer.items.length ? "" : "Nothing found.");
  $("results").replaceChildren(...(answer.items ?? []).map(card));
}

function search() {
  show("Items", call("items", { q: $("query").value, k: 10 }));
}

function forCustomer() {
  repeat = forCustomer;
  const user = $("user").value;
  show(`For customer ${user}`, call("recommendations", { user, new_only: $("new-only").checked }));
}

function forHistory() {
  repeat = forHistory;
  const chips = history.map(({ name }, index) => {
    const chip = Object.assign(document.createElement("button"), { textContent: `${name} ×`, title: "Remove" });
    chip.onclick = () => {
      history.splice(index, 1);
      forHistory();
    };
    return chip;
  });
  $("history").replaceChildren(...chips);
  const body = { history: history.map(({ item }) => item), new_only: $("new-only").checked };
  show("After this history", call("recommendations", {}, body));
}

function start() {
  showHealth();
  search();
}

for (const [form, action] of Object.entries({ "sign-in": start, "by-customer": forCustomer, "by-search": search })) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    action();
  };
}
$("new-only").onchange = () => repeat();
setInterval(showHealth, 2000);
start();
