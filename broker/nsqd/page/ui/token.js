import { checkToken, needsToken, setToken } from "../data/api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { field } from "./forms.js";

/** Resolves to whether a token that the broker takes was given. */
export function askForToken() {
  return ask({
    title: "Admin token",
    verb: "Unlock",
    body: [
      h(
        "p",
        {},
        "It is in the file that ",
        h("code", {}, "--admin-token-file"),
        " names; on Kubernetes, in the Secret ",
        h("code", {}, "CLUSTER-admin"),
        ". This tab keeps it until it is closed.",
      ),
      field("Token", { name: "token", type: "password", required: true, pattern: "[ -~]+" }),
    ],
    async submit({ token }) {
      await checkToken(token).catch((error) => {
        throw needsToken(error) ? new Error("That is not this broker's admin token.") : error;
      });
      setToken(token);
    },
  });
}
