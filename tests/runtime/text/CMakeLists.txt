treadle_test(text_test treadle_text)
