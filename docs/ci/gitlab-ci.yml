# Add to .gitlab-ci.yml. It expects nightly.yaml at the top of the repository, a pipeline schedule, and a
# CI/CD variable TAILFAULT_SOURCE: the path of a tailfault checkout, or git+URL@COMMIT.
# The runner must allow user namespaces, which `tailfault doctor` checks.
# Start a pipeline by hand with ACCEPT=yes for a deliberate change, or PIN=yes to pin the limits.
tailfault:
  image: python:3.12
  # Each job saves a whole copy of the history, so of two at once only one would be remembered.
  resource_group: tailfault-$CI_COMMIT_REF_SLUG
  variables:
    HISTORY_POLICY: pull-push
  rules:
    # A merge request confirms in its own copy of the history, which is never saved. For it to read the
    # nightly one, turn off "Use separate caches for protected branches".
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      variables:
        HISTORY_POLICY: pull
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  cache:
    key: tailfault-history
    paths: [tailfault-history]
    policy: $HISTORY_POLICY
    when: always
  before_script:
    - pip install "${TAILFAULT_SOURCE:?set this CI/CD variable}"
  script:
    - |
      for out in runs/first runs/rerun; do
        status=0
        tailfault run nightly.yaml --out "$out" --yes || status=$?
        case $status in 0 | 1 | 3) ;; *) exit "$status" ;; esac
        status=0
        tailfault gate "$out" --history tailfault-history ${ACCEPT:+--accept} ${PIN:+--pin} || status=$?
        if [ -f "$out/gate.junit.xml" ]; then cp "$out/gate.junit.xml" runs/; fi
        if [ "$status" != 3 ]; then break; fi
      done
      exit "$status"
  artifacts:
    when: always
    paths: [runs]
    reports:
      junit: runs/gate.junit.xml
