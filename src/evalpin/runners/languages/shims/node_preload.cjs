// Loaded into every Node process of `npm test`. Where that process is a known test tool, it adds a reporter.
const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');
const { isMainThread } = require('node:worker_threads');

const TOOLS = {
  jest: /node_modules\/jest(-cli)?\/bin\/jest\.js$/,
  vitest: /node_modules\/vitest\/vitest\.mjs$/,
  mocha: /node_modules\/mocha\/bin\/_?mocha(\.js)?$/,
};
const RUNS_NO_TEST = ['--version', '--help', '--clearCache', '--listTests', '--showConfig'];
// The heading under which Jest tells of an error outside the tests, such as one in `afterAll`.
const JEST_FILE_FAILURE = /^ {2}(\x1b\[\d+m)*● (\x1b\[\d+m)*Test suite failed to run/m;
const OUTCOMES = { passed: 'passed', failed: 'failed' };

function main() {
  const script = fs.existsSync(process.argv[1] ?? '') ? fs.realpathSync(process.argv[1]) : '';
  if (process.env.EVALPIN_TEST_LOG) return watchForExit(script);
  if (process.execArgv.includes('--test') || declaresTests(script)) return restartWithReporter();
  const tool = Object.keys(TOOLS).find((name) => TOOLS[name].test(script));
  if (!tool || process.argv.slice(2).some((word) => RUNS_NO_TEST.includes(word))) return;
  const { log } = begin(tool);
  if (tool === 'mocha') {
    process.env.EVALPIN_MOCHA = path.dirname(path.dirname(script));
    // The tests after a failure are evidence too. Mocha has had this option since version 6.
    if (parseInt(require(`${process.env.EVALPIN_MOCHA}/package.json`).version, 10) >= 6) addArguments('--no-bail');
    return addArguments('--reporter', path.join(__dirname, 'mocha_reporter.cjs'));
  }
  const report = path.join(__dirname, `${process.pid}.json`);
  if (tool === 'jest') {
    addArguments('--json', `--outputFile=${report}`);
  } else {
    const reporters = ['default', 'json', path.join(__dirname, 'vitest_reporter.cjs')];
    addArguments('--run', ...reporters.map((name) => `--reporter=${name}`), `--outputFile.json=${report}`);
  }
  process.on('exit', () => {
    if (!fs.existsSync(report)) return;
    JSON.parse(fs.readFileSync(report, 'utf8')).testResults.forEach(logJestFile);
    log({ end: true });
  });
}

// Opens a new log. What the tests themselves start from here on is left alone.
function begin(tool) {
  const name = `tests-${process.hrtime.bigint().toString().padStart(20, '0')}-${process.pid}.jsonl`;
  process.env.EVALPIN_TEST_LOG = path.join(process.env.EVALPIN_OUT, name);
  const writer = require('./node_log.cjs');
  writer.log({ tool });
  return writer;
}

function addArguments(...options) {
  const end = process.argv.indexOf('--');
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...options);
}

// Whether a script that is started as `node FILE` declares tests with node:test, rather than running other files.
function declaresTests(script) {
  if (!script || script.includes('/node_modules/') || !fs.statSync(script).isFile()) return false;
  const imports = fs.readFileSync(script, 'utf8').match(/^.*(from |require\()['"]node:test['"]/m);
  return Boolean(imports) && !/\brun\b|^\s*(\/\/|\*)/.test(imports[0]);
}

// Node has read its own options by now, so another reporter needs another process.
function restartWithReporter() {
  begin('node');
  const given = [...process.execArgv, ...(process.env.NODE_OPTIONS ?? '').split(' ')];
  const count = (option) => given.filter((word) => word.split('=')[0] === option).length;
  const options = [
    ...process.execArgv,
    ...(count('--test-reporter') ? [] : ['--test-reporter=spec']),
    ...(count('--test-reporter-destination') ? [] : ['--test-reporter-destination=stdout']),
    `--test-reporter=${path.join(__dirname, 'node_reporter.cjs')}`,
    '--test-reporter-destination=stdout',
  ];
  const ended = spawnSync(process.execPath, [...options, ...process.argv.slice(1)], { stdio: 'inherit' });
  process.exit(ended.status ?? 1);
}

// Node's runner counts a file as passed that calls process.exit(0) in the middle of its tests.
function watchForExit(script) {
  if (!process.env.NODE_TEST_CONTEXT || !process.env.EVALPIN_WORKSPACE) return;
  const { exitsFile } = require('./node_log.cjs');
  const { appendFileSync } = fs;
  let ranOut = false;
  process.on('beforeExit', () => { ranOut = true; });
  process.on('exit', () => {
    if (!ranOut) appendFileSync(exitsFile, `${script}\n`);
  });
}

// Logs one file of the JSON report that Jest and Vitest have in common.
function logJestFile({ name, status, message, assertionResults: tests }) {
  const { log, idOf, relative } = require('./node_log.cjs');
  for (const test of tests) {
    const retried = test.status === 'passed' && (test.invocations > 1 || test.failureMessages?.length > 0);
    log({
      id: idOf(name, [...test.ancestorTitles, test.title]),
      outcome: retried ? 'flaky' : OUTCOMES[test.status] ?? 'skipped',
      message: test.failureMessages?.join('\n'),
      ms: test.duration,
    });
  }
  const fileFailure = JEST_FILE_FAILURE.exec(message);
  if (status === 'failed' && (fileFailure || !tests.some((test) => test.status === 'failed'))) {
    const what = tests.length ? 'failed outside its tests' : 'could not be loaded';
    // Jest puts the failed tests first, and a page of general advice before the cause of a syntax error.
    const cause = (message ?? '').slice(fileFailure?.index).replace(/Jest encountered an unexpected token[^]*?Details:/, '');
    log({ problem: `${relative(name)} ${what}`, output: cause });
  }
}

if (isMainThread && process.env.EVALPIN_OUT && process.env.EVALPIN_WORKSPACE) main();
