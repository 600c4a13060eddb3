/** The console as one page, with its script and style inside. tools/build-console.mjs writes the module. */
export declare const built: { html: string; hash: string; scriptHash: string; styleHash: string };
