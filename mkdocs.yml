site_name: Evalpin
site_description: Pin an evaluation to one digest, run it in a sandbox, keep the evidence, and replay it.
use_directory_urls: false # so that site/ can be read without a server
hooks: [docs/hooks/reference.py]
exclude_docs: |
  hooks/
  *.py
  __pycache__/

theme:
  name: material
  font: false # the pages fetch nothing from other hosts
  icon: {logo: material/pin}
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: white, accent: indigo}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black, accent: indigo}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  nav: {omitted_files: warn}
  links: {absolute_links: warn, anchors: warn, unrecognized_links: warn}

nav:
  - Overview: index.md
  - Begin:
      - start.md
      - check.md
      - concepts.md
      - green.md
      - comparison.md
      - adoption.md
      - upgrade.md
  - Gate a change:
      - ci.md
      - baselines.md
      - bisect.md
      - sequential.md
      - reports.md
      - cases.md
      - pages.md
      - methods.md
  - Run a framework:
      - frameworks/pytest.md
      - frameworks/promptfoo.md
      - frameworks/inspect.md
      - frameworks/deepeval.md
      - frameworks/pydantic-evals.md
      - frameworks/lm-eval.md
      - frameworks/unittest.md
      - frameworks/npm.md
      - frameworks/go.md
      - frameworks/cargo.md
      - frameworks/junit.md
      - extending.md
  - Work without one:
      - suite.md
      - evaluators.md
      - judges.md
      - oloproof.md
  - Run it again:
      - replay.md
      - resume.md
      - tape.md
      - cost.md
      - matching.md
      - credentials.md
      - lockfiles.md
      - sandbox.md
      - containers.md
      - services.md
  - Audit:
      - audit.md
      - traces.md
      - bundles.md
      - retention.md
      - threat-model.md
  - Scale out:
      - sharing.md
      - cluster.md
  - Reference:
      - reference/cli.md
      - reference/python.md
      - workflow.md
      - policy.md
      - scores.md
      - report-reference.md
      - sql-views.md
      - store-format.md
      - tape-format.md
      - remote-format.md
      - bundle-format.md
      - limits.md
      - performance.md
      - robustness.md
      - architecture.md
