import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { launchChromium } from "../support/chromium.ts";

const PATIENCE_MS = 40_000;

/**
 * One Chromium for a file's tests. Gives a function that opens the console in a new tab, and signs in if it is given a
 * key. When the test ends, that tab must have asked no other origin, put the key in no address, and logged no error.
 * `mayFail` allows the line that Chromium logs for a refused request.
 */
export function useBrowser() {
  let browser;
  beforeAll(async () => {
    browser = await launchChromium();
  });
  afterAll(() => browser?.close());

  return async (url, { key, at = "", mayFail = false, ...options } = {}) => {
    const page = await browser.newPage(options);
    const faults = [];
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("request", (request) => {
      if (!request.url().startsWith(`${url}/`) || (key && request.url().includes(key))) faults.push(request.url());
    });
    page.on("console", (message) => {
      const isRefusal = message.text().startsWith("Failed to load resource");
      if (["error", "warning"].includes(message.type()) && !(mayFail && isRefusal)) faults.push(message.text());
    });
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("dialog", (dialog) => dialog.dismiss(faults.push(`a dialog: ${dialog.message()}`)));
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    await page.goto(`${url}/console${at}`);
    if (key) {
      await signIn(page, key);
      await button(page, "Sign out").waitFor();
    }
    return page;
  };
}

export async function signIn(page, key) {
  await page.getByLabel("Key").fill(key);
  await button(page, "Sign in").click();
}

export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const link = (within, name) => within.getByRole("link", { name, exact: true });
export const panel = (page, name) => page.getByRole("region", { name, exact: true });
export const row = (within, text) => within.getByRole("row").filter({ hasText: text });

/** Waits until the text of what is located holds a string, or matches a pattern. */
export function shows(locator, wanted) {
  const text = async () => (await locator.allInnerTexts()).join(" ").replace(/\s+/g, " ");
  return expect.poll(text, { timeout: PATIENCE_MS }).toMatch(wanted);
}

export const PHONE = { viewport: { width: 375, height: 700 }, hasTouch: true };

/** Nothing has to be scrolled sideways: not the page, a table or a dialog. */
export async function fits(page) {
  const tooWide = await page
    .locator("html, .scroller:not(:has(.grid)), dialog")
    .evaluateAll((all) => all.filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.textContent));
  expect(tooWide).toEqual([]);
}

export const isFocused = (locator) => locator.evaluate((element) => element === document.activeElement);

const MOST_TABS = 40;

export async function tabTo(locator) {
  await locator.waitFor();
  for (let tabs = 0; !(await isFocused(locator)); tabs++) {
    expect(tabs).toBeLessThan(MOST_TABS);
    await locator.page().keyboard.press("Tab");
  }
}

/** Reaches a control by keyboard alone, and types there. */
export async function pressOn(locator, keys = "\n") {
  await tabTo(locator);
  await locator.page().keyboard.type(keys);
}

export const commandIn = (dialog) => dialog.getByRole("figure", { name: "The same as a command" }).locator("pre");

/** Has the page ask again now, as it does when its tab is come back to. */
export const comeBack = (page) => page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));

/** A hidden tab asks nothing, so its page falls behind. */
export const fallBehind = (page) =>
  page.evaluate(() => void Object.defineProperty(document, "hidden", { value: true }));

/** The one field that is marked has this label and the focus, and all of the reason is in view beside it. */
export async function marks(dialog, label, reason) {
  await shows(dialog.getByRole("alert"), reason);
  const field = dialog.getByLabel(label).and(dialog.locator("[aria-invalid=true]"));
  await field.waitFor();
  expect([await isFocused(field), await dialog.locator("[aria-invalid=true]").count()]).toEqual([true, 1]);
  const [alert, buttons] = await Promise.all(
    [dialog.getByRole("alert"), dialog.locator("footer")].map((each) => each.boundingBox()),
  );
  expect(alert.y >= 0 && alert.y + alert.height <= buttons.y + 1).toBe(true);
  await fits(dialog.page());
}
