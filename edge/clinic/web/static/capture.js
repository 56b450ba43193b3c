// Keep the live view, its coaching and the two eyes' cards up to date.

import { call } from "./forms.js";

const READABLE_MS = 600;
const [canvas, advice, progress] = ["canvas", "#advice", "progress"].map((each) => document.querySelector(each));
const stamp = ({ aim, revision, inbox }) => `${aim?.eye ?? ""} ${revision} ${inbox}`;
let advisedAt = 0;

function advise(text, good = false) {
  if (!advice || advice.textContent === text || Date.now() - advisedAt < READABLE_MS) return;
  advisedAt = Date.now();
  advice.textContent = text;
  document.querySelector(".coach").classList.toggle("quiet", !text);
  document.querySelector(".coach use").setAttribute("href", `/static/icons.svg#${good ? "good" : "doubt"}`);
}

async function draw(live) {
  const response = live ? await fetch("/api/camera/frame.jpg") : null;
  if (response?.status !== 200) return void (canvas.width += 0);
  const frame = await createImageBitmap(await response.blob());
  [canvas.width, canvas.height] = [frame.width, frame.height];
  canvas.getContext("2d").drawImage(frame, 0, 0);
  frame.close();
}

async function refresh() {
  const fresh = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  const focused = document.activeElement.id;
  if (!fresh.querySelector("#eyes")) return location.reload();
  for (const part of document.querySelectorAll("[data-fresh]")) {
    const source = fresh.getElementById(part.id);
    part.dataset.fresh = source.dataset.fresh;
    part.replaceChildren(...source.childNodes);
  }
  if (focused) document.getElementById(focused)?.focus();
}

for (;;) {
  try {
    const camera = await call("GET", "/api/camera");
    if (stamp(camera) !== document.querySelector("#eyes").dataset.fresh) await refresh();
    advise(camera.aim || !camera.live ? camera.advice : "", camera.good);
    if (canvas) {
      progress.value = camera.aim ? camera.progress : 0;
      await draw(camera.live);
    }
  } catch {
    advise(document.body.dataset.unreachable);
    if (canvas) canvas.width += 0;
  }
  await new Promise((resume) => setTimeout(resume, canvas ? 50 : 400));
}
