"""The offline clinic: patients, visits and referrals, behind a web app and its API."""
