metrics:
  - {key: pageviews, type: count, event: pageview, where: {app_version: ">=4.10"}}
  - {key: revenue, type: sum, event: purchase, cap: 500}
exclusions:
  - {key: staff, ids: [007]}
audiences:
  - {key: nordics, targeting: {country: [NO, SE]}}
layers:
  - {key: checkout}
holdouts:
  - {key: q1, status: running, percent: 5, exempt: [banner], metrics: {primary: [revenue]}}
experiments:
  - key: feed
    status: running
    sticky: true
    start: 2027-01-01T00:00Z
    end: 2099-01-01
    targeting:
      app_version: ">=4.10"
      any: [{audience: nordics}, {user_id: [42]}]
    traffic: {ios: 50, android: 10}
    variants:
      - {key: control, weight: 2}
      - {key: large, parameters: {feed.size: 25, feed.style: {dense: true}}}
    overrides: {tester-1: large}
    metrics: {primary: [pageviews], guardrail: [revenue]}
    analysis: {exclusions: [staff]}
  - key: one-tap
    status: running
    layer: checkout
    traffic: 40
    variants: [{key: control}, {key: "on", parameters: {checkout.one_tap: true}}]
  - key: banner
    status: finished
    rollout: blue
    variants: [{key: control}, {key: blue, parameters: {banner.colour: blue}}]
