// Uses the dashboard in Chromium as an operator would. Arguments: its URL, the proxy's port, and a folder for screenshots.
const assert = require("node:assert");
const { execSync } = require("node:child_process");
const http = require("node:http");
const { chromium } = require("playwright-core");

const [url, port, shots] = process.argv.slice(2);
const get = (path) => new Promise((done, fail) => http.get({ host: "127.0.0.1", port, path }, (reply) => reply.resume().on("end", done)).on("error", fail));

(async () => {
  const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
  try {
    const page = await browser.newPage({ viewport: { width: 1200, height: 900 } });
    const problems = [];
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("request", (request) => request.url().startsWith(new URL(url).origin) || problems.push(request.url()));
    page.on("dialog", (dialog) => dialog.accept());
    const shoot = (name) => page.screenshot({ path: `${shots}/${name}.png`, fullPage: true });
    const press = async (name, outcome) => {
      await page.getByRole("button", { name, exact: true }).press("Enter");
      await page.getByRole("status").getByText(outcome).waitFor();
    };

    await page.goto(url.split("#")[0]);
    await page.getByText("This page needs its token").waitFor();
    await page.goto(url);
    await page.getByRole("link", { name: "default/v2" }).press("Enter");
    assert(!page.url().includes("token"));
    await press("Sleep", "default/v2 is asleep");
    await page.getByText("None is running.").waitFor();

    let isLoaded = true;
    const load = Promise.all(Array.from({ length: 6 }, async () => { while (isLoaded) await get("/?sleep=40"); }));
    await page.getByRole("button", { name: /Log of instance/ }).nth(2).waitFor();
    await page.locator(".mark.out circle").first().waitFor();
    await page.locator(".waterfall li").first().waitFor();
    await page.locator(".lane1 .reading", { hasText: "mean" }).waitFor();
    await shoot("version");
    isLoaded = false;
    await load;
    await page.locator(".log").getByText("<img src=x onerror=alert(1)>").first().waitFor();
    assert.equal(await page.locator(".log img").count(), 0);

    await press("Stop", "default/v2 is stopped");
    await press("Start", "default/v2 is asleep");
    await press("Wake", "default/v2 is serving");
    await page.getByLabel("Share of v1").fill("25");
    await page.getByLabel("Share of v2").fill("75");
    await press("Apply split", "v1 25%, v2 75%");
    await press("Roll back", "v2 100%");

    await page.getByRole("link", { name: "idlewake" }).click();
    await page.getByRole("link", { name: "broken/v1" }).click();
    await press("Wake", "the secret sauce is missing");
    await page.getByRole("link", { name: "idlewake" }).click();
    await page.getByRole("status").getByText("an instance did not start").waitFor();
    await page.getByRole("link", { name: "counter/v1" }).waitFor();
    await shoot("overview");
    await page.getByLabel("Filter services").fill("count");
    assert.equal(await page.locator("tbody tr").count(), 1);

    await page.setViewportSize({ width: 375, height: 700 });
    await page.emulateMedia({ colorScheme: "dark" });
    await page.getByRole("link", { name: "counter/v1" }).click();
    await page.getByRole("spinbutton", { name: "Instances" }).fill("2");
    await press("Scale", "counter/v1 is serving");
    await page.getByRole("button", { name: "Log of instance 1" }).waitFor();
    await shoot("phone");
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

    await page.context().setOffline(true);
    await page.getByText("The proxy is not answering").waitFor();
    assert.deepEqual(problems, []);
    console.log("done");
  } finally {
    await browser.close();
  }
})();
