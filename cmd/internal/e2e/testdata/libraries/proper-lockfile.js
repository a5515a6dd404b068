const [how, path] = process.argv.slice(2);
const retries = { retries: { try: 0, timeout: 5 }[how] ?? 1000, factor: 1, minTimeout: 100 };
require("proper-lockfile").lock(path, { realpath: false, stale: 3000, update: 1000, retries }).then(
  (release) => {
    console.log("got");
    process.stdin.once("data", () => release());
  },
  (error) => {
    if (error.code !== "ELOCKED") throw error;
    console.log("busy");
  },
);
