// Signing in through the cluster's identity provider. The page leaves for it, and comes back with a code.

import { get, post, Refusal, setToken } from "./api.js";

const ATTEMPT = "hectare-sign-in";

/** @returns {Promise<?string>} The issuer's name, if people can sign in. */
export async function issuer() {
  /** @type {{issuer: ?string}} */
  const answer = await get(["sign-in"]);
  return answer.issuer;
}

export async function leaveToSignIn() {
  const attempt = await (
    await post(["sign-in", "begin"], {}, { redirect_uri: location.origin + location.pathname })
  ).json();
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ ...attempt, view: location.hash }));
  location.assign(attempt.url);
}

/** Takes the issuer's answer, if the page has been opened with one. */
export async function finishSignIn() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const attempt = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "{}");
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", location.pathname + (attempt.view ?? ""));
  // Anyone could link to the page with a code of their own.
  if (answer.get("state") !== attempt.state) throw new Refusal(401, "that answer belongs to no attempt in this tab");
  const code = answer.get("code");
  if (!code) throw new Refusal(401, `the issuer answered ${answer.get("error")}`);
  setToken((await (await post(["sign-in", "finish"], {}, { ...attempt, code })).json()).token);
}
