"""Estimates for what was not randomised: releases, offers that only some take, and plain observation."""
