// A form with data-api="METHOD /path" calls the API. Afterwards it goes to data-then, or shows
// data-done, or reloads. In those two, {name} stands for a field of the answer.

const page = document.body.dataset;

export function say(text, tone = "alert") {
  const notice = document.querySelector("#said .notice");
  notice.className = `notice is-${tone}`;
  notice.querySelector("use").setAttribute("href", `/static/icons.svg#${tone}`);
  notice.querySelector("span").textContent = text;
  notice.hidden = !text;
}

export async function call(method, path, body) {
  const isFile = body instanceof Blob;
  const response = await fetch(path, {
    method,
    headers: {
      "X-CSRF-Token": page.csrf,
      "Content-Type": isFile ? "application/octet-stream" : "application/json",
    },
    body: isFile ? body : JSON.stringify(body),
  }).catch(() => Promise.reject({ message: page.unreachable }));
  const answer = await response.json();
  if (answer?.code === "signed_out") location.replace("/sign-in");
  if (!response.ok) throw answer;
  return answer;
}

function valuesOf(form, submitter) {
  const values = {};
  for (const input of [...form.querySelectorAll("input, select"), submitter]) {
    if (!input?.name || (input.value === "" && input.type !== "checkbox")) continue;
    const path = input.name.split(".");
    const holder = path.slice(0, -1).reduce((outer, key) => (outer[key] ??= {}), values);
    holder[path.at(-1)] = input.type === "checkbox" ? input.checked : input.value;
  }
  return values;
}

function markFaults(form, fields = {}) {
  form.querySelectorAll("[aria-invalid]").forEach((input) => input.removeAttribute("aria-invalid"));
  return Object.entries(fields).map(([name, fault]) => {
    const input = form.elements.namedItem(name);
    input?.setAttribute("aria-invalid", "true");
    input?.focus();
    return `${input?.labels?.[0]?.querySelector("span")?.textContent ?? name}: ${fault}`;
  });
}

async function submit(form, submitter) {
  const { api, then, done, confirm: question } = form.dataset;
  if (form.ariaBusy === "true" || (question && !confirm(question))) return;
  const again = form.querySelector("[data-same-as]");
  if (again && again.value !== form.elements[again.dataset.sameAs].value) return say(page.mismatch);
  const [method, path] = api.split(" ");
  const file = form.querySelector("[type=file]")?.files[0];
  const address = file ? `${path}${path.includes("?") ? "&" : "?"}name=${encodeURIComponent(file.name)}` : path;
  const values = valuesOf(form, submitter);
  form.ariaBusy = "true";
  say("");
  try {
    const answer = await call(method, address, file ?? values);
    const filled = (text) => text.replace(/\{(\w+)\}/g, (_, name) => answer[name]);
    markFaults(form);
    if (then) return location.assign(filled(then));
    if (done === undefined) {
      const section = form.closest("details[id]");
      if (section) history.replaceState(null, "", `#${section.id}`);
      return location.reload();
    }
    say(filled(done), answer?.damaged ? "alert" : "good");
    form.reset();
  } catch (problem) {
    say([problem.message, ...markFaults(form, problem.fields)].join(" "));
    form.dispatchEvent(new CustomEvent("refused", { detail: { ...problem, values } }));
    if (file) form.reset();
  }
  form.ariaBusy = "false";
}

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.api) return;
  event.preventDefault();
  submit(event.target, event.submitter);
});
document.addEventListener("change", ({ target }) => {
  if (target.type === "file") target.form.requestSubmit();
});
document.addEventListener("input", () => say(""));
document.querySelector("#said button").addEventListener("click", () => say(""));
document.getElementById(location.hash.slice(1))?.closest("details")?.setAttribute("open", "");
// The browser may bring back a page from before a change, or from before the lock.
addEventListener("pageshow", (event) => event.persisted && location.reload());
