# .gitlab-ci.yml. Replace GIT_URL and COMMIT with your copy of Evalpin.
# For a shared store, set EVALPIN_REMOTE and the AWS_* keys as CI/CD variables.
evalpin:
  image: python:3.12
  variables:
    EVALPIN_GIT_URL: GIT_URL
    EVALPIN_COMMIT: COMMIT
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" # Merge trains come as such an event too.
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  before_script:
    - python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
  script:
    - tools=$(mktemp -d)
    - git clone --quiet "$EVALPIN_GIT_URL" "$tools/source"
    - git -C "$tools/source" checkout --quiet "$EVALPIN_COMMIT"
    - bash "$tools/source/action/install.sh" "$tools"
    - $tools/bin/evalpin ci --reports evalpin-report
  artifacts:
    when: always
    expose_as: Evalpin report
    paths: [evalpin-report/]
    reports: {junit: evalpin-report/junit.xml}
