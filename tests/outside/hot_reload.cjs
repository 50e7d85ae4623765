// Loads a Vite page in Chromium, edits its module, and waits for the change to arrive without a reload.
const { execSync } = require("node:child_process");
const fs = require("node:fs");
const { chromium } = require("playwright-core");

(async () => {
  const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
  try {
    const page = await (await browser.newContext({ ignoreHTTPSErrors: true })).newPage();
    const connected = page.waitForEvent("console", (message) => message.text().includes("[vite] connected"));
    await page.goto(process.argv[2]);
    await connected;
    await page.getByText("before").waitFor();
    await page.evaluate(() => (window.survived = true));
    fs.writeFileSync("main.js", fs.readFileSync("main.js", "utf8").replace("before", "after"));
    await page.getByText("after").waitFor();
    console.log(await page.evaluate(() => `${performance.getEntries()[0].nextHopProtocol} ${window.survived}`));
  } finally {
    await browser.close();
  }
})();
