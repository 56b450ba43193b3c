// Take patients off the screen once the session has been idle for too long.

import { call } from "./forms.js";

let timer;
let touched = Date.now();

function lockIn(seconds) {
  clearTimeout(timer);
  timer = setTimeout(async () => {
    try {
      lockIn((await call("GET", "/api/status")).locks_in);
    } catch {
      document.body.replaceChildren();
      location.replace("/sign-in");
    }
  }, 1000 * seconds + 200);
}

for (const kind of ["pointerdown", "keydown"]) {
  addEventListener(kind, () => {
    if (Date.now() - touched < 20_000) return;
    touched = Date.now();
    call("GET", "/api/session").catch(() => {});
  });
}
lockIn(Number(document.body.dataset.locksIn));
