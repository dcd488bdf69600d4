// A reporter for Vitest. It logs the failures outside tests, which Vitest's JSON report leaves out.
const { idOf, log, relative } = require('./node_log.cjs');

const describe = (errors) => errors.map((error) => error.stack ?? error.message).join('\n');

function logFailure(file, blocks, errors) {
  const name = blocks.length > 0 ? idOf(file, blocks) : relative(file);
  if (errors?.length) log({ problem: `${name} failed outside its tests`, output: describe(errors) });
}

module.exports = class {
  onInit(vitest) {
    this.vitest = vitest;
  }

  // Vitest 3 and later call this.
  onTestRunEnd(modules, unhandledErrors, reason) {
    this.hasReported = true;
    // A file without tests did not load, and the JSON report says so.
    for (const file of modules.filter((each) => each.children.size > 0)) {
      logFailure(file.moduleId, [], file.errors());
      for (const block of file.children.allSuites()) logFailure(file.moduleId, [block.fullName], block.errors());
    }
    this.logEnding(unhandledErrors, reason === 'interrupted');
  }

  // Vitest 3 and earlier call this.
  onFinished(files = [], unhandledErrors = []) {
    if (this.hasReported) return;
    const visit = (file, task, blocks) => {
      if (!task.tasks?.length) return;
      logFailure(file, blocks, task.result?.errors);
      for (const child of task.tasks) visit(file, child, [...blocks, child.name]);
    };
    for (const file of files) visit(file.filepath, file, []);
    this.logEnding(unhandledErrors, this.vitest.isCancelling);
  }

  logEnding(unhandledErrors, wasInterrupted) {
    if (unhandledErrors.length > 0 && !this.vitest.config.dangerouslyIgnoreUnhandledErrors) {
      log({ problem: 'vitest caught an error outside its tests', output: describe(unhandledErrors) });
    }
    if (wasInterrupted) log({ problem: 'vitest stopped before its last test, as it does under `bail`' });
  }
};
