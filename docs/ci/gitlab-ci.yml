# Add to .gitlab-ci.yml. It expects nightly.yaml and ci/tailfault-gate.sh in the repository, a pipeline
# schedule, and two CI/CD variables:
#   TAILFAULT_SOURCE  the path of a tailfault checkout, or git+URL@COMMIT
#   HISTORY_TOKEN     an access token with write_repository, masked and protected
# The runner must allow user namespaces, which `tailfault doctor` checks.
# The first time, start a pipeline by hand with START=yes. Likewise ACCEPT=yes for a deliberate change, or
# PIN=yes to measure creep from today.
.tailfault:
  image: python:3.12
  resource_group: tailfault-$CI_COMMIT_REF_SLUG
  rules:
    - if: $CI_PIPELINE_SOURCE =~ /^(schedule|web|merge_request_event)$/
  before_script:
    - pip install "${TAILFAULT_SOURCE:?set this CI/CD variable}"
    # Only the default branch adds to the history.
    - |
      if [ "${CI_COMMIT_BRANCH:-}" = "$CI_DEFAULT_BRANCH" ]; then
        server="oauth2:${HISTORY_TOKEN:?set this CI/CD variable}@$CI_SERVER_HOST:$CI_SERVER_PORT"
        export SAVE_TO="$CI_SERVER_PROTOCOL://$server/$CI_PROJECT_PATH.git"
      fi
  artifacts:
    when: always
    paths: [runs]
    reports:
      junit: runs/gate.junit.xml

tailfault-first:
  extends: .tailfault
  script:
    - bash ci/tailfault-gate.sh first

# A job of its own can get another host. A slow host would confirm its own false alarm.
tailfault-rerun:
  extends: .tailfault
  needs: [tailfault-first]
  script:
    - if [ -f runs/undecided ]; then bash ci/tailfault-gate.sh rerun; fi
