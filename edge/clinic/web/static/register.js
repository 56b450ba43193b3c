// Show whom a new patient may already be registered as.

import { call } from "./forms.js";

const form = document.querySelector("#register");
const box = form.querySelector("#duplicates");

form.addEventListener("refused", async ({ detail }) => {
  if (detail.code !== "duplicate") return;
  const links = (await call("POST", "/api/patients/duplicates", detail.values)).map((patient) => {
    const link = Object.assign(document.createElement("a"), { href: `/patients/${patient.id}` });
    const name = [patient.family_name, patient.given_name].filter(Boolean).join(", ");
    link.className = "button";
    link.textContent = [name, patient.identifier, patient.birth_date].filter(Boolean).join(" · ");
    return link;
  });
  box.querySelector(".row").replaceChildren(...links);
  box.hidden = false;
  links[0].focus();
});
