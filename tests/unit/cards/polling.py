import asyncio

from clusterconsole.cards.reading import read_cards


async def poll_until(agent, condition):
    async def poll():
        while not condition(reading := await read_cards(agent, wait_s=0.05)):
            await asyncio.sleep(0.02)
        return reading

    return await asyncio.wait_for(poll(), 60)
