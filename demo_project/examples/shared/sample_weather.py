"""Invented weather in Open-Meteo's format, so that the scripted demo needs no network."""

from datetime import date, timedelta
from itertools import cycle

import httpx

#: Country, latitude, longitude, degrees, and three days of WMO codes.
CITIES = {
    "Istanbul": ("Türkiye", 41.01, 28.95, 21, [0, 2, 61]),
    "Berlin": ("Germany", 52.52, 13.41, 14, [3, 61, 2]),
    "Lisbon": ("Portugal", 38.72, -9.13, 24, [0, 0, 2]),
    "Oslo": ("Norway", 59.91, 10.75, -2, [71, 3, 0]),
}
#: Every other forecast for Oslo fails, to show how the agent recovers.
_oslo_fails = cycle([True, False])


def respond(request: httpx.Request) -> httpx.Response:
    params = request.url.params
    for name, (country, latitude, longitude, degrees, codes) in CITIES.items():
        if params.get("name", "").title() == name:
            place = {"name": name, "country": country, "latitude": latitude, "longitude": longitude}
            return httpx.Response(200, json={"results": [place]})
        if params.get("latitude") == str(latitude):
            if name == "Oslo" and next(_oslo_fails):
                return httpx.Response(503)
            current = {"temperature_2m": degrees, "weather_code": codes[0], "wind_speed_10m": 12}
            daily = {
                "time": [str(date.today() + timedelta(days)) for days in range(3)],
                "weather_code": codes,
                "temperature_2m_min": [degrees - 5, degrees - 6, degrees - 4],
                "temperature_2m_max": [degrees + 2, degrees + 1, degrees + 3],
            }
            return httpx.Response(200, json={"current": current, "daily": daily})
    return httpx.Response(200, json={})


transport = httpx.MockTransport(respond)
