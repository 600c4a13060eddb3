import type { Cause } from "./wire/endpoints.ts";

/** Such as: llama:prod moved by the key "ci". */
export function describeCause({ action, tag, from, keyName }: Cause): string {
  const done = {
    deploy: from ? `deployed from ${from}` : "deployed",
    tag: `${tag} moved`,
    promote: "promoted",
    rollback: "rolled back to",
  };
  return `${done[action]} by the key "${keyName}"`;
}
