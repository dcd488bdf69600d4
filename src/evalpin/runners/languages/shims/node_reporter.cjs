// A reporter for Node's own test runner.
const fs = require('node:fs');
const path = require('node:path');
const { exitsFile, idOf, log, relative } = require('./node_log.cjs');

const usesRunner = (file) => /['"]node:test['"]/.test(fs.readFileSync(file, 'utf8'));
// The runner reports a file as a test of its own if it declares no test, or if its process fails.
const isFile = ({ nesting, name, file }) =>
  nesting === 0 && (!file || file === path.resolve(name)) && fs.existsSync(name);
// The runner tells of an error that a test left behind only in a remark.
const LATE_ERROR = /^(Error|Warning): .*generated asynchronous activity after the test ended/;
const describe = (error) => error && String(error.cause?.stack ?? error.cause ?? error.message);

module.exports = async function* report(events) {
  const names = [];
  const printed = new Map();
  const unfinished = new Map();
  const passedFiles = new Set();
  const count = (file, change) => unfinished.set(file, (unfinished.get(file) ?? 0) + change);

  for await (const { type, data } of events) {
    if (type === 'test:stderr') {
      const file = path.resolve(data.file);
      printed.set(file, `${printed.get(file) ?? ''}${data.message}\n`);
    } else if (type === 'test:diagnostic' && LATE_ERROR.test(data.message)) {
      log({ problem: 'an error was thrown after its test had ended', output: data.message });
    } else if (type === 'test:complete' && isFile(data) && data.details.error?.signal) {
      // Once a test of a file has failed, the runner reports no failure of the file itself.
      const file = path.resolve(data.name);
      log({ problem: `${relative(file)} was killed by ${data.details.error.signal}`, output: printed.get(file) });
    } else if (type === 'test:enqueue' && !isFile(data)) {
      count(data.file, 1);
    } else if (type === 'test:start') {
      names.splice(data.nesting, Infinity, data.name);
    } else if (type === 'test:pass' && isFile(data)) {
      passedFiles.add(path.resolve(data.name));
    } else if (type === 'test:fail' && isFile(data)) {
      logFailedFile(path.resolve(data.name), data.details.error, printed);
    } else if (type === 'test:pass' || type === 'test:fail') {
      count(data.file, -1);
      logTest(data, [...names.slice(0, data.nesting), data.name]);
    }
  }

  for (const file of fs.existsSync(exitsFile) ? fs.readFileSync(exitsFile, 'utf8').split('\n') : []) {
    if (unfinished.get(file) > 0 || (passedFiles.has(file) && usesRunner(file))) {
      log({ problem: `${relative(file)} exited before its last test had ended`, output: printed.get(file) });
    }
  }
  for (const file of passedFiles) log({ id: relative(file), outcome: 'passed' });
  log({ end: true });
};

function logFailedFile(file, error, printed) {
  if (error.failureType === 'hookFailed') {
    return log({ problem: `${relative(file)} failed outside its tests`, output: describe(error) });
  }
  const output = printed.get(file) ?? describe(error);
  // A plain script is one test, which fails by an assertion.
  if (!usesRunner(file) && /\bAssertionError\b/.test(output)) log({ id: relative(file), outcome: 'failed', message: output });
  else log({ problem: `${relative(file)} could not be loaded, or crashed`, output });
}

function logTest({ file, skip, todo, details }, names) {
  const id = idOf(file, names);
  const { error } = details;
  // A test goes on after it has called t.skip(), and Node counts it as skipped even if it then fails.
  const excuse = [error ? undefined : skip, todo].find((value) => value !== undefined && value !== false);
  if (details.type === 'suite' && !skip) {
    const ownFault = error && !['subtestsFailed', 'cancelledByParent'].includes(error.failureType);
    if (ownFault && !todo) log({ problem: `${id} failed outside its tests`, output: describe(error) });
  } else if (excuse !== undefined) {
    log({ id, outcome: 'skipped', message: typeof excuse === 'string' ? excuse : undefined });
  } else {
    const failure = error?.failureType === 'cancelledByParent' ? 'error' : 'failed';
    log({ id, outcome: error ? failure : 'passed', message: describe(error), ms: details.duration_ms });
  }
}
