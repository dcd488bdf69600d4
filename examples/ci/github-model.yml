# .github/workflows/evalpin.yml. Replace OWNER/REPOSITORY@COMMIT with your copy of Evalpin.
on: {pull_request: {}, push: {branches: [main]}}
permissions: {contents: read}
jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      - uses: OWNER/REPOSITORY@COMMIT
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
