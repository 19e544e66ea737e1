"""Two chained HTTP tools: Open-Meteo's geocoding, then its forecast."""

import asyncio
from typing import Annotated, Any, Self, TypeVar

import httpx
from pydantic import BaseModel, Field, FiniteFloat, ValidationError, model_validator

from demo_project.examples.shared import sample_weather
from demo_project.examples.shared.model import is_scripted
from mekik_django import mekik
from mekik_django.agents import Policy, Tool

PROMPT = (
    "You report the weather. Find each city's coordinates, then get its forecast; handle several cities in "
    "the same round. If a call fails, try it once more. The user sees each forecast as a card, so be brief. "
    "Many places share a name, so always say the region and country of the one that you found. "
    "If you quote a forecast from an earlier turn, end with its credit."
)
GEOCODING = "https://geocoding-api.open-meteo.com/v1/search"
FORECAST = "https://api.open-meteo.com/v1/forecast"
#: The limit for a whole request. httpx's own timeouts apply to each read, so they would never end a response
#: that arrives slowly but steadily.
TIMEOUT_SECONDS = 10
#: The licence asks for a link beside the data, a link to the licence, and a word on what was changed.
CREDIT = (
    "[Weather data by Open-Meteo.com](https://open-meteo.com/), "
    "places by [GeoNames](https://www.geonames.org/), "
    "under [CC BY 4.0](https://creativecommons.org/licenses/by/4.0/). Weather codes are shown as words."
)
SAMPLE_CREDIT = "This forecast is invented."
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


class Place(BaseModel):
    name: str
    #: The state or province. Open-Meteo leaves out a field that is empty.
    region: str = Field("", validation_alias="admin1")
    country: str = ""
    latitude: FiniteFloat
    longitude: FiniteFloat


class Places(BaseModel):
    results: list[Place] = []


class Current(BaseModel):
    temperature_2m: FiniteFloat
    weather_code: int
    wind_speed_10m: FiniteFloat


class Daily(BaseModel):
    time: list[str]
    temperature_2m_min: list[FiniteFloat]
    temperature_2m_max: list[FiniteFloat]
    weather_code: list[int]

    @model_validator(mode="after")
    def has_a_value_for_each_day(self) -> Self:
        if any(len(values) != len(self.time) for _, values in self):
            raise ValueError("the lists differ in length")
        return self


class Forecast(BaseModel):
    current: Current
    daily: Daily


Answer = TypeVar("Answer", bound=BaseModel)


async def find_city(name: str) -> dict[str, Any]:
    """Find the region, country and coordinates of the place that best matches a city's name."""
    places = (await fetch(Places, GEOCODING, name=name, count=1)).results
    if not places:
        raise mekik.UserError(f"No place is called {name}.")
    return places[0].model_dump()


async def get_forecast(
    ctx: mekik.Context,
    city: str,
    latitude: Annotated[float, Field(ge=-90, le=90)],
    longitude: Annotated[float, Field(ge=-180, le=180)],
    country: str = "",
    region: str = "",
) -> dict[str, Any]:
    """Show the user the weather, now and for three days. Pass on everything that find_city returned."""
    forecast = await fetch(
        Forecast,
        FORECAST,
        latitude=latitude,
        longitude=longitude,
        current="temperature_2m,weather_code,wind_speed_10m",
        daily="weather_code,temperature_2m_min,temperature_2m_max",
        forecast_days=3,
        timezone="auto",
    )
    now, daily = forecast.current, forecast.daily
    days = zip(
        daily.time, daily.temperature_2m_min, daily.temperature_2m_max, daily.weather_code, strict=True
    )
    card = {
        "city": city,
        # The card has no field for a region.
        "country": ", ".join(part for part in (region, country) if part not in ("", city)),
        "temperature": now.temperature_2m,
        "unit": "°C",
        "condition": condition(now.weather_code),
        "wind": f"{now.wind_speed_10m:g} km/h",
        "days": [
            {"date": day, "min": low, "max": high, "condition": condition(code)}
            for day, low, high, code in days
        ],
    }
    credit = SAMPLE_CREDIT if is_scripted() else CREDIT
    mekik.ui(ctx, "weather-card", card)
    mekik.genui.text(ctx, {"content": credit})
    return {**card, "credit": credit}


async def fetch(shape: type[Answer], url: str, **params: Any) -> Answer:
    transport = sample_weather.transport if is_scripted() else None
    try:
        async with httpx.AsyncClient(transport=transport, timeout=None) as client:
            response = await asyncio.wait_for(client.get(url, params=params), TIMEOUT_SECONDS)
        return shape.model_validate_json(response.raise_for_status().content)
    except (httpx.HTTPError, TimeoutError) as error:
        raise mekik.UserError("The weather service did not answer.") from error
    except ValidationError as error:
        raise mekik.UserError("The weather service's answer could not be read.") from error


def condition(code: int) -> str:
    return next((name for highest, name in CONDITIONS.items() if code <= highest), "Unknown")


# These tools change nothing, so it is safe for an abort to cancel them halfway.
TOOLS = [Tool(find_city, Policy(cancellable=True)), Tool(get_forecast, Policy(cancellable=True))]
