# .github/workflows/evalpin.yml, with the baseline and the history in a bucket, a comment, and a merge queue.
# Replace OWNER/REPOSITORY@COMMIT with your copy of Evalpin, and BUCKET with yours.
on:
  pull_request: {types: [opened, synchronize, reopened, labeled]}
  merge_group: {}
  push: {branches: [main]}
permissions: {contents: read, pull-requests: write}
# A new commit of a pull request cancels the job of the one before. Every other job has a group of its own,
# because GitHub drops a waiting job when the next one joins its group, even an approved or a merged one.
concurrency:
  group: evalpin-${{ github.event.action == 'synchronize' && github.ref || github.run_id }}
  cancel-in-progress: true
jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      - uses: OWNER/REPOSITORY@COMMIT
        with:
          remote: s3://BUCKET/evalpin
          comment: true
          # Only the run that the label starts is approved, so a later commit needs the label again.
          # The queue takes only pull requests that passed this job, as long as it is a required check.
          approved: ${{ github.event.label.name == 'new-lock' || github.event_name == 'merge_group' }}
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION }}
