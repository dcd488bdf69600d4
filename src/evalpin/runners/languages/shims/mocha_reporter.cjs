// A reporter for Mocha. It prints what Mocha's default reporter prints.
const { reporters } = require(process.env.EVALPIN_MOCHA);
const { idOf, log } = require('./node_log.cjs');

module.exports = class extends reporters.Spec {
  constructor(runner, options) {
    super(runner, options);
    // A test that has passed can still fail, so only its last outcome is logged.
    const tests = new Map();
    let lastFailure;
    const note = (test, outcome, message) =>
      tests.set(test.id ?? test, { id: idOf(test.file, test.titlePath()), outcome, message, ms: test.duration });
    runner.on('pass', (test) => note(test, test.currentRetry() > 0 ? 'flaky' : 'passed'));
    runner.on('pending', (test) => note(test, 'skipped'));
    runner.on('fail', (test, error) => {
      lastFailure = String(error.stack ?? error);
      if (test.type === 'test') note(test, 'failed', lastFailure);
      else log({ problem: `${test.fullTitle()} failed`, output: lastFailure });
    });
    runner.once('end', () => {
      tests.forEach((test) => log(test));
      if (lastFailure && tests.size < runner.total) {
        log({ problem: `mocha stopped at a failure after ${tests.size} of ${runner.total} tests`, output: lastFailure });
      }
      log({ end: true });
    });
  }
};
