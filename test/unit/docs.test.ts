import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const PAGES = execFileSync("git", ["ls-files", "--cached", "--others", "--exclude-standard", "*.md"], {
  encoding: "utf8",
})
  .split("\n")
  .filter(existsSync);

const proseOf = (page) => readFileSync(page, "utf8").replace(/^ *```[\s\S]*?^ *```$/gm, "");

function linksIn(text) {
  const targets = [...text.replace(/`[^`\n]*`/g, "").matchAll(/\]\(([^)\s]+)\)/g)].map(([, target]) => target);
  return targets.filter((target) => !/^[a-z]+:/.test(target));
}

/** As GitHub makes them. A repeated heading gets a number. */
function anchorsOf(page) {
  const names = [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, "")
      .replaceAll(" ", "-"),
  );
  return names.map((name, at) => {
    const earlier = names.slice(0, at).filter((other) => other === name).length;
    return earlier > 0 ? `${name}-${earlier}` : name;
  });
}

function resolves(page, link) {
  const [path, anchor] = link.split("#");
  const target = path ? join(dirname(page), path) : page;
  return existsSync(target) && (anchor === undefined || anchorsOf(target).includes(anchor));
}

test("every relative link and anchor in the Markdown resolves", () => {
  const links = PAGES.flatMap((page) => linksIn(proseOf(page)).map((link) => ({ page, link })));
  expect(links.length).toBeGreaterThan(PAGES.length);
  expect(links.filter(({ page, link }) => !resolves(page, link))).toEqual([]);
});

test("the README's table and the reference's list every page under docs/, once", () => {
  const listed = [
    ...linksIn(proseOf("README.md").split("\n## Docs\n")[1]),
    ...linksIn(proseOf("docs/reference/README.md")).map((link) => join("docs/reference", link)),
  ];
  expect(listed.sort()).toEqual(PAGES.filter((page) => page.startsWith("docs/")).sort());
});
