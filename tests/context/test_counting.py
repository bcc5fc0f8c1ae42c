"""The estimate errs a little high, in every script and kind of text."""

import base64
import hashlib
import json
import sys
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatkeep.context.token_estimate import estimate_text

DIGESTS = [hashlib.sha256(bytes([number])).digest() for number in range(8)]
NUMBERS = [int.from_bytes(digest[:size]) for digest in DIGESTS for size in (1, 2, 4)]
SEATS = {"train": "R40", "seats": [{"row": row, "free": row % 3 == 0, "class": "second"} for row in range(8, 16)]}

# Each text with its count by o200k_base.
COUNTS = {
    "English": (
        45,
        "Please move my train ticket from Tuesday to Thursday morning. I would like to sit by the window, because my "
        "daughter is travelling with me. How much will it cost, and when do we have to be at the station?",
    ),
    "Spanish": (
        47,
        "Por favor, cambia mi billete de tren del martes al jueves por la mañana. Quiero sentarme junto a la ventana, "
        "porque mi hija viaja conmigo. ¿Cuánto costará y cuándo tenemos que estar en la estación?",
    ),
    "German": (
        39,
        "Bitte verschieben Sie meine Fahrkarte von Dienstag auf Donnerstagmorgen. Ich möchte am Fenster sitzen, weil "
        "meine Tochter mitfährt. Wie viel kostet das, und wann müssen wir am Bahnhof sein?",
    ),
    "French": (
        45,
        "Merci de déplacer mon billet de train de mardi à jeudi matin. Je voudrais être près de la fenêtre, car ma "
        "fille voyage avec moi. Combien cela coûtera-t-il, et quand devons-nous arriver à la gare ?",
    ),
    "Finnish": (
        59,
        "Siirtäisitkö junalippuni tiistailta torstaiaamuun? Haluaisin istua ikkunan vieressä, koska tyttäreni "
        "matkustaa kanssani. Paljonko se maksaa, ja milloin meidän täytyy olla asemalla?",
    ),
    "Swahili": (
        63,
        "Tafadhali badilisha tiketi yangu ya treni kutoka Jumanne hadi Alhamisi asubuhi. Ningependa kukaa karibu na "
        "dirisha, kwa sababu binti yangu anasafiri nami. Itagharimu kiasi gani, na tunapaswa kufika kituoni lini?",
    ),
    "Zulu": (
        67,
        "Ngicela ushintshe ithikithi lami lesitimela lisuke ngoLwesibili liye ngoLwesine ekuseni. Ngifuna ukuhlala "
        "eduze kwefasitela, ngoba indodakazi yami ihamba nami. Kuzobiza malini, futhi kufanele sifike nini esiteshini?",
    ),
    "Turkish": (
        50,
        "Lütfen tren biletimi salıdan perşembe sabahına alın. Kızım da benimle geldiği için pencere kenarında oturmak "
        "istiyorum. Ne kadar tutar ve istasyonda ne zaman olmamız gerekiyor?",
    ),
    "Vietnamese": (
        53,
        "Xin đổi vé tàu của tôi từ thứ Ba sang sáng thứ Năm. Tôi muốn ngồi cạnh cửa sổ vì con gái tôi đi cùng. Việc "
        "này tốn bao nhiêu tiền, và khi nào chúng tôi phải có mặt ở nhà ga?",
    ),
    "Indonesian": (
        49,
        "Tolong pindahkan tiket kereta saya dari hari Selasa ke Kamis pagi. Saya ingin duduk di dekat jendela, karena "
        "putri saya ikut. Berapa biayanya, dan kapan kami harus tiba di stasiun?",
    ),
    "Polish": (
        53,
        "Proszę przenieść mój bilet z wtorku na czwartek rano. Chcę siedzieć przy oknie, bo jedzie ze mną córka. Ile "
        "to będzie kosztować i kiedy musimy być na dworcu?",
    ),
    "Russian": (
        49,
        "Пожалуйста, перенесите мой билет со вторника на утро четверга. Я хочу сидеть у окна, потому что со мной едет "
        "дочь. Сколько это будет стоить и когда нам нужно быть на вокзале?",
    ),
    "Greek": (
        62,
        "Παρακαλώ αλλάξτε το εισιτήριό μου από την Τρίτη για την Πέμπτη το πρωί. Θέλω να καθίσω στο παράθυρο, γιατί "
        "ταξιδεύει μαζί μου η κόρη μου. Πόσο θα κοστίσει;",
    ),
    "Arabic": (
        51,
        "من فضلك انقل تذكرة القطار من يوم الثلاثاء إلى صباح الخميس. أريد الجلوس بجانب النافذة لأن ابنتي تسافر معي. "
        "كم سيكلف ذلك، ومتى يجب أن نكون في المحطة؟",
    ),
    "Hebrew": (
        53,
        "בבקשה העבירו את כרטיס הרכבת שלי מיום שלישי ליום חמישי בבוקר. אני רוצה לשבת ליד החלון, כי הבת שלי נוסעת איתי. "
        "כמה זה יעלה, ומתי צריך להיות בתחנה?",
    ),
    "Hindi": (
        46,
        "कृपया मेरा रेल टिकट मंगलवार से बदलकर गुरुवार सुबह का कर दीजिए। मैं खिड़की के पास बैठना चाहता हूँ, "
        "क्योंकि मेरी बेटी मेरे साथ जा रही है। इसमें कितना खर्च होगा?",
    ),
    "Bengali": (
        42,
        "দয়া করে আমার ট্রেনের টিকিট মঙ্গলবার থেকে বৃহস্পতিবার সকালে বদলে দিন। আমি জানালার পাশে বসতে চাই, "
        "কারণ আমার মেয়ে আমার সঙ্গে যাচ্ছে। এতে কত খরচ হবে?",
    ),
    "Tamil": (
        58,
        "தயவுசெய்து என் ரயில் பயணச்சீட்டை வியாழக்கிழமை காலைக்கு மாற்றுங்கள். என் மகள் என்னுடன் வருவதால் "
        "ஜன்னல் அருகில் உட்கார விரும்புகிறேன். இதற்கு எவ்வளவு செலவாகும்?",
    ),
    "Thai": (
        62,
        "กรุณาเลื่อนตั๋วรถไฟของฉันจากวันอังคารเป็นเช้าวันพฤหัสบดี ฉันอยากนั่งริมหน้าต่างเพราะลูกสาวเดินทางไปด้วย "
        "ต้องจ่ายเท่าไร และเราต้องไปถึงสถานีเมื่อไร",
    ),
    "Chinese": (
        40,
        "请帮我把周二的火车票改到周四上午。我想坐在靠窗的位置，因为女儿和我一起去。这要花多少钱？我们什么时候到车站？",
    ),
    "Japanese": (
        37,
        "火曜日の切符を木曜日の朝に変更してください。娘も一緒なので、窓側の席に座りたいです。料金はいくらですか。",
    ),
    "Korean": (
        38,
        "화요일 기차표를 목요일 오전으로 바꿔 주세요. 딸과 함께 가기 때문에 창가에 앉고 싶습니다. 비용은 얼마인가요?",
    ),
    "Amharic": (142, "እባክዎ የባቡር ትኬቴን ከማክሰኞ ወደ ሐሙስ ጠዋት ይቀይሩልኝ። ልጄ አብራኝ ስለምትሄድ በመስኮት አጠገብ መቀመጥ እፈልጋለሁ።"),
    "code": (
        50,
        "def free_seats(rows, limit=10):\n    for row in rows:\n        if row[0] >= limit and not row.is_taken:\n"
        '            yield {"row": row[0], "seats": sorted(row[1:])}\n',
    ),
    "JSON": (148, json.dumps(SEATS)),
    "indented JSON": (210, json.dumps(SEATS, indent=2)),
    "numbers": (78, " ".join(map(str, NUMBERS))),
    "base64": (234, base64.b64encode(b"".join(DIGESTS)).decode()),
    "UUIDs": (196, "\n".join(str(uuid.UUID(bytes=digest[:16])) for digest in DIGESTS)),
    "emoji": (36, "🚆🧳🏔️👩\u200d👩\u200d👧🇳🇴🎫🪟🕘🥪☕🌧️😀"),
}


@pytest.mark.parametrize(("count", "text"), COUNTS.values(), ids=COUNTS)
def test_the_estimate_is_a_little_above_the_real_count(count, text):
    assert count <= estimate_text(text) <= 1.5 * count


def test_empty_text_costs_nothing():
    assert estimate_text("") == 0


def test_a_script_that_is_not_known_costs_a_token_for_each_byte():
    for text in ("ܫܠܡܐ", "ᏣᎳᎩ", "𓀀𓀁", chr(sys.maxunicode)):
        assert estimate_text(text) == len(text.encode())


@given(st.text(st.characters(exclude_categories=())), st.characters(exclude_categories=()) | st.just("\ud83d"))
def test_more_text_never_costs_less(text, character):
    assert estimate_text(text + character) >= max(1, estimate_text(text))
