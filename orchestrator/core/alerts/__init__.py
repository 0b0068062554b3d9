"""Works out what people should be told: when jobs will end, which will miss their deadlines, and who is to hear.

This package runs after all reviews of a decision, and changes nothing about what runs. `estimates` and `deadlines`
add events. `notices` then turns the decision's events into notices, which are saved in the same commit. So a notice
exists exactly if its event does, and a rule is never applied to an event from before the rule.
"""
