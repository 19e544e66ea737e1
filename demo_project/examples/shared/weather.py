"""Two chained HTTP tools: Open-Meteo's geocoding, then its forecast."""

from typing import Annotated, Any

import httpx
from pydantic import Field

from demo_project.examples.shared import sample_weather
from demo_project.examples.shared.model import is_scripted
from mekik_django import mekik
from mekik_django.agents import Policy, Tool

PROMPT = (
    "You report the weather. Find each city's coordinates, then get its forecast; handle several cities in "
    "the same round. If a call fails, try it once more. The user sees each forecast as a card, so be brief."
)
GEOCODING = "https://geocoding-api.open-meteo.com/v1/search"
FORECAST = "https://api.open-meteo.com/v1/forecast"
#: The highest WMO weather code of each condition.
CONDITIONS = {
    0: "Clear",
    2: "Partly cloudy",
    3: "Overcast",
    48: "Fog",
    57: "Drizzle",
    67: "Rain",
    77: "Snow",
    82: "Rain showers",
    86: "Snow showers",
    99: "Thunderstorm",
}


async def find_city(name: str) -> dict[str, Any]:
    """Find a city's country and coordinates."""
    places = (await fetch(GEOCODING, name=name, count=1)).get("results")
    if not places:
        raise mekik.UserError(f"No place is called {name}.")
    return {key: places[0].get(key) for key in ("name", "country", "latitude", "longitude")}


async def get_forecast(
    ctx: mekik.Context,
    city: str,
    latitude: Annotated[float, Field(ge=-90, le=90)],
    longitude: Annotated[float, Field(ge=-180, le=180)],
    country: str = "",
) -> dict[str, Any]:
    """Get the weather at these coordinates, now and for three days, and show it to the user."""
    data = await fetch(
        FORECAST,
        latitude=latitude,
        longitude=longitude,
        current="temperature_2m,weather_code,wind_speed_10m",
        daily="weather_code,temperature_2m_min,temperature_2m_max",
        forecast_days=3,
        timezone="auto",
    )
    now, daily = data["current"], data["daily"]
    days = zip(
        daily["time"],
        daily["temperature_2m_min"],
        daily["temperature_2m_max"],
        daily["weather_code"],
        strict=True,
    )
    card = {
        "city": city,
        "country": country,
        "temperature": now["temperature_2m"],
        "unit": "°C",
        "condition": condition(now["weather_code"]),
        "wind": f"{now['wind_speed_10m']} km/h",
        "days": [
            {"date": day, "min": low, "max": high, "condition": condition(code)}
            for day, low, high, code in days
        ],
    }
    mekik.ui(ctx, "weather-card", card)
    return card


async def fetch(url: str, **params: Any) -> dict[str, Any]:
    transport = sample_weather.transport if is_scripted() else None
    try:
        async with httpx.AsyncClient(transport=transport, timeout=10) as client:
            response = await client.get(url, params=params)
            data: dict[str, Any] = response.raise_for_status().json()
    except httpx.HTTPError as error:
        raise mekik.UserError("The weather service did not answer.") from error
    return data


def condition(code: int) -> str:
    return next((name for highest, name in CONDITIONS.items() if code <= highest), "Unknown")


# They only read, so an abort may cut them off.
TOOLS = [Tool(find_city, Policy(cancellable=True)), Tool(get_forecast, Policy(cancellable=True))]
